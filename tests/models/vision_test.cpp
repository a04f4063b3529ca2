#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <nlohmann/json.hpp>

#include "backends/cpu/cpu_backend.h"
#include "backends/reference/reference_backend.h"
#include "base/hash.h"
#include "formats/safetensors.h"
#include "media/resize.h"
#include "models/model_fixture.h"
#include "models/vision/vision_encoder.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"
#include "support/test_picture.h"
#include "text/tokenizer.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;
using namespace reprise::testing;

constexpr int kMaxTokens = 1024;
constexpr int kCheckedRows = 4;

fs::path fixture(const std::string& name) { return fs::path(REPRISE_FIXTURES) / "vision" / name; }
Checkpoint folderOf(const std::string& family) { return openCheckpoint(fixture(family)); }
Checkpoint ggufOf(const std::string& family) { return openCheckpoint(fixture(family) / "gguf"); }
Checkpoint projectorOf(const std::string& family) { return openCheckpoint(findProjector(ggufOf(family))); }

std::unique_ptr<VisionEncoder> load(const Checkpoint& model, const Checkpoint& files, int maxTokens = kMaxTokens) {
  return loadVisionEncoder(model, files, Precision::kStored, maxTokens);
}

// A row for each of the image's tokens.
std::vector<std::vector<float>> featuresOf(const Image& image, const VisionEncoder& encoder, const Backend& backend) {
  const auto executable = backend.bind(encoder.program(), encoder.limits());
  StepInputs inputs(encoder.program(), encoder.limits());
  std::vector<std::vector<float>> features;
  for (const Image& piece : encoder.prepare(image)) {
    encoder.feed(piece, inputs);
    executable->step(inputs);
    for (int token = 0; token < inputs.rowsOf(Rows::kOutputs); ++token) {
      const std::span<const float> row = executable->exposed(VisionEncoder::kFeatures)[token];
      features.emplace_back(row.begin(), row.end());
    }
  }
  return features;
}

struct Prompt {
  std::vector<int32_t> tokens;
  std::vector<RotaryPosition> positions;
  std::vector<std::vector<float>> features;  // empty for text
};

Prompt promptOf(const Json& probe, const Tokenizer& tokenizer, const VisionEncoder& encoder, const Backend& backend) {
  const std::string_view marker = encoder.facts().imageToken;
  std::string text = probe.at("prompt");
  std::vector<ImageLayout> layouts;
  std::vector<std::vector<float>> features;
  size_t end = 0;
  for (const Json& part : probe.at("parts")) {
    if (part.is_string()) continue;
    const ImageLayout& layout = layouts.emplace_back(encoder.layout(part[0], part[1]));
    const size_t start = text.find(marker, end);
    text.replace(start, marker.size(), layout.text);
    end = start + layout.text.size();
    std::ranges::move(featuresOf(testPicture(part[0], part[1]), encoder, backend), std::back_inserter(features));
  }

  Prompt prompt{tokenizer.encode(text)};
  const int32_t imageToken = tokenizer.encode(marker).at(0);
  size_t image = 0;
  size_t fed = 0;
  int inImage = 0;
  int next = 0;
  for (const int32_t token : prompt.tokens) {
    const bool isImage = token == imageToken;
    const ImageLayout* grid = isImage && layouts.at(image).columns > 0 ? &layouts[image] : nullptr;
    const RotaryPosition offset = grid != nullptr ? grid->offsetOf(inImage) : RotaryPosition{};
    prompt.positions.push_back({next + offset[0], next + offset[1], next + offset[2]});
    prompt.features.push_back(isImage ? features.at(fed++) : std::vector<float>());
    if (grid == nullptr) ++next;
    if (!isImage || ++inImage < layouts[image].tokens) continue;
    if (grid != nullptr) next += grid->extent();
    ++image;
    inImage = 0;
  }
  EXPECT_EQ(fed, features.size());
  return prompt;
}

// The log-probabilities of the last rows. The first of them ends a prefill, and the others are decoded one by one.
std::vector<float> logProbabilities(const Prompt& prompt, const Program& program, const Backend& backend) {
  const int count = static_cast<int>(prompt.tokens.size());
  std::vector<PageId> pages;
  for (int page = 0; page * 64 < count; ++page) pages.push_back(static_cast<PageId>(page));
  const std::vector<std::span<const PageId>> tables = {pages};
  const StepLimits limits{count, 1, 1, count, 64, {static_cast<int>(pages.size())}, KvType::kF32, 1};
  const auto executable = backend.bind(program, limits);
  StepInputs inputs(program, limits);
  std::vector<float> result;
  for (int first = 0, end = count + 1 - kCheckedRows; end <= count; first = end++) {
    inputs.clear();
    inputs.add(std::span(prompt.tokens).subspan(first, end - first), first, {tables, SlotId{0}}, 1);
    for (int at = first; at < end; ++at) {
      inputs.setRotaryPosition(at - first, prompt.positions[at]);
      if (!prompt.features[at].empty()) inputs.setFeatures(at - first, prompt.features[at]);
    }
    const std::span<const float> logits = executable->step(inputs)[0];
    const double normalizer = logSumExp(logits);
    for (const float logit : logits) result.push_back(static_cast<float>(logit - normalizer));
  }
  return result;
}

void expectAsTransformers(const std::string& family, const Checkpoint& model, const Checkpoint& files,
                          const Backend& backend) {
  const Json probes = readJsonFile(fixture(family + ".json"));
  const Safetensors expected = readSafetensors(fixture(family + ".safetensors"));
  const Tokenizer tokenizer = Tokenizer::load(model);
  ASSERT_FALSE(probes.empty());
  for (const auto& [name, probe] : probes.items()) {
    SCOPED_TRACE(name);
    const auto encoder = load(model, files, probe.at("image_max_tokens"));
    ASSERT_NE(encoder, nullptr);
    const Prompt prompt = promptOf(probe, tokenizer, *encoder, backend);
    ASSERT_EQ(prompt.tokens, probe.at("tokens").get<std::vector<int32_t>>());
    const Program program = buildModel(model, Precision::kStored, encoder->facts().depth).program;
    EXPECT_THAT(logProbabilities(prompt, program, backend),
                ::testing::Pointwise(::testing::FloatNear(kTolerance), Matrix(expected.tensors.at(name)).readAll()));
  }
}

class VisionFamily : public ::testing::TestWithParam<std::string> {
 protected:
  const std::string& family = GetParam();
  const Checkpoint folder = folderOf(family);
  const std::unique_ptr<Backend> cpu = makeCpuBackend({.threads = 2});
};

INSTANTIATE_TEST_SUITE_P(Tiny, VisionFamily, ::testing::Values("smolvlm", "qwen3_vl", "qwen3_vl_moe", "qwen3_5"),
                         [](const auto& info) { return info.param; });

TEST_P(VisionFamily, MatchesTransformersOnTheReferenceBackend) {
  expectAsTransformers(family, folder, folder, *makeReferenceBackend());
}

TEST_P(VisionFamily, MatchesTransformersOnTheCpu) { expectAsTransformers(family, folder, folder, *cpu); }

TEST_P(VisionFamily, MatchesTransformersFromAGgufAndItsProjector) {
  expectAsTransformers(family, ggufOf(family), projectorOf(family), *cpu);
}

TEST_P(VisionFamily, GivesTextTheSameBitsWithAndWithoutAnEncoder) {
  const auto encoder = load(folder, folder);
  const Json probe = readJsonFile(fixture(family + ".json")).at("text");
  const Prompt prompt = promptOf(probe, Tokenizer::load(folder), *encoder, *cpu);
  EXPECT_EQ(logProbabilities(prompt, buildModel(folder, Precision::kQ8, encoder->facts().depth).program, *cpu),
            logProbabilities(prompt, buildModel(folder, Precision::kQ8).program, *cpu));
}

TEST_P(VisionFamily, KeepsEveryShapeWithinTheLimit) {
  for (const int maxTokens : {4, 13, 70}) {
    const auto encoder = load(folder, folder, maxTokens);
    EXPECT_LE(encoder->facts().maxTokens, maxTokens);
    for (const auto& [width, height] : {std::pair(1, 1), {5000, 1}, {1, 5000}, {2, 900}, {300, 299}, {57, 170}}) {
      SCOPED_TRACE(::testing::PrintToString(std::vector{maxTokens, width, height}));
      const ImageLayout layout = encoder->layout(width, height);
      const Image image = testPicture(width, height);
      EXPECT_GE(layout.tokens, 1);
      EXPECT_LE(layout.tokens, encoder->facts().maxTokens);
      EXPECT_EQ(std::ssize(encoder->prepare(image)), layout.steps);
      EXPECT_EQ(std::ssize(featuresOf(image, *encoder, *cpu)), layout.tokens);
    }
  }
}

TEST(VisionEncoder, ReadsAProjectorWhoseFeedForwardNamesAreSwapped) {
  Checkpoint projector = projectorOf("smolvlm");
  for (const std::string block : {"v.blk.0.", "v.blk.1."}) {
    for (const char* suffix : {".weight", ".bias"}) {
      std::swap(projector.tensors.at(block + "ffn_up" + suffix), projector.tensors.at(block + "ffn_down" + suffix));
    }
  }
  expectAsTransformers("smolvlm", ggufOf("smolvlm"), projector, *makeCpuBackend({.threads = 1}));
}

TEST(VisionEncoder, TakesEitherNameOfSmolVlm) {
  const Checkpoint model = withConfig(folderOf("smolvlm"), R"({"model_type": "smolvlm"})");
  expectAsTransformers("smolvlm", model, model, *makeCpuBackend({.threads = 1}));
}

TEST(VisionEncoder, IsAbsentWhereNoFamilyIsKnown) {
  const Checkpoint text = Case{"llama"}.open();
  EXPECT_EQ(load(text, text), nullptr);
  const Checkpoint other = withConfig(folderOf("smolvlm"), R"({"model_type": "llava"})");
  EXPECT_EQ(load(other, other), nullptr);
  const Checkpoint gguf = ggufOf("qwen3_vl");
  EXPECT_EQ(load(gguf, gguf), nullptr);
  Checkpoint projector = projectorOf("qwen3_vl");
  projector.gguf->setString("clip.projector_type", "gemma3");
  EXPECT_EQ(load(gguf, projector), nullptr);
}

TEST(VisionEncoder, RefusesAProjectorOfAnotherModel) {
  const auto loading = [](const std::string& model, const Checkpoint& projector) {
    return [=] { load(ggufOf(model), projector); };
  };
  const auto misfits = [](const char* cause) {
    return failsWith(ErrorKind::kInvalidInput, "mmproj-tiny-F16.gguf does not fit", cause);
  };
  EXPECT_THAT(loading("smolvlm", projectorOf("qwen3_vl")), misfits("the model is Llama"));
  EXPECT_THAT(loading("qwen3_vl", projectorOf("smolvlm")), misfits("the model is Qwen3-VL"));
  EXPECT_THAT(loading("qwen3_5", projectorOf("qwen3_vl")), misfits("for 2 layers, and the model takes them in 0"));
  EXPECT_THAT(loading("qwen3_vl", projectorOf("qwen3_5")), misfits("for 0 layers, and the model takes them in 2"));
  Checkpoint wider = projectorOf("smolvlm");
  wider.gguf->setUint32("clip.vision.projection_dim", 128);
  EXPECT_THAT(loading("smolvlm", wider), misfits("gives 128 channels, and the model takes 96"));
}

TEST(VisionEncoder, RefusesAProjectorWithBrokenSettings) {
  for (const std::string family : {"smolvlm", "qwen3_vl"}) {
    for (const std::string key : {"image_size", "patch_size", "embedding_length", "attention.head_count"}) {
      for (const uint32_t value : {0U, 1U, 5U, 4096U, 1U << 31}) {
        Checkpoint projector = projectorOf(family);
        projector.gguf->setUint32("clip.vision." + key, value);
        if (key == "attention.head_count" && value == 1) continue;  // no shape shows that this is wrong
        EXPECT_THAT([&] { load(ggufOf(family), projector); },
                    failsWith(ErrorKind::kInvalidInput, "mmproj-tiny-F16.gguf"))
            << key << value;
      }
    }
  }
}

TEST(VisionEncoder, RefusesAProjectorWithoutPositions) {
  Checkpoint projector = withGgufKey(projectorOf("qwen3_vl"), "clip.vision.image_size", 1);
  Tensor& table = projector.tensors.at("v.position_embd.weight");
  table.shape.front() = 0;
  table.bytes = {};
  EXPECT_THAT([&] { load(ggufOf("qwen3_vl"), projector); }, failsWith(ErrorKind::kInvalidInput, "image_size", "is 0"));
}

class ProcessorFile : public ::testing::Test {
 protected:
  ProcessorFile() { model.folder = scratch.path(); }

  std::unique_ptr<VisionEncoder> loadWith(std::string_view changes) {
    Json settings = readJsonFile(fixture("smolvlm") / "preprocessor_config.json");
    settings.update(parseJson(changes, "the test"));
    scratch.write("preprocessor_config.json", settings.dump());
    return load(model, model);
  }

  TempDir scratch;
  Checkpoint model = folderOf("smolvlm");
};

TEST_F(ProcessorFile, IsNeeded) {
  EXPECT_THAT([&] { load(model, model); }, failsWith(ErrorKind::kNotFound, "preprocessor_config.json is missing"));
}

TEST_F(ProcessorFile, CanTurnTilesOff) {
  EXPECT_EQ(loadWith(R"({"do_image_splitting": false})")->layout(200, 100).text,
            "<fake_token_around_image><global-img><image><image><image><image><fake_token_around_image>");
}

TEST_F(ProcessorFile, SaysHowBytesBecomeValues) {
  const auto firstValue = [&](std::string_view changes) {
    const auto encoder = loadWith(changes);
    StepInputs inputs(encoder->program(), encoder->limits());
    encoder->feed(encoder->prepare({1, 1, {51, 0, 0}}).front(), inputs);
    return inputs.input(InputId{0}, 0).front();
  };
  EXPECT_NEAR(firstValue("{}"), (0.2 - 0.4) / 0.3, 1e-5);
  EXPECT_NEAR(firstValue(R"({"do_normalize": false})"), 0.2, 1e-5);
  EXPECT_NEAR(firstValue(R"({"do_rescale": false, "image_mean": [1], "image_std": [10]})"), 5, 1e-5);
  EXPECT_NEAR(firstValue(R"({"rescale_factor": 0.01})"), (0.51 - 0.4) / 0.3, 1e-5);
}

TEST_F(ProcessorFile, ShowsInTheSettingsThatKeyTheCache) {
  const std::string usual = loadWith("{}")->facts().settings;
  for (const char* changes : {R"({"resample": 3})", R"({"image_std": [1, 1, 1]})", R"({"image_mean": [0, 0, 0]})",
                              R"({"size": {"longest_edge": 100}})", R"({"do_image_splitting": false})"}) {
    EXPECT_NE(loadWith(changes)->facts().settings, usual) << changes;
  }
}

TEST_F(ProcessorFile, IsRefusedWhereItCannotBeFollowed) {
  const auto loading = [&](const char* changes) { return [this, changes] { loadWith(changes); }; };
  EXPECT_THAT(loading(R"({"resample": 0})"), failsWith(ErrorKind::kUnsupported, "resample", "Lanczos"));
  EXPECT_THAT(loading(R"({"do_resize": false})"), failsWith(ErrorKind::kUnsupported, "do_resize"));
  EXPECT_THAT(loading(R"({"image_std": [1, 0, 1]})"), failsWith(ErrorKind::kInvalidInput, "image_std", "positive"));
  EXPECT_THAT(loading(R"({"image_std": [1e-300]})"), failsWith(ErrorKind::kInvalidInput, "image_std", "positive"));
  EXPECT_THAT(loading(R"({"image_mean": [1e300]})"), failsWith(ErrorKind::kInvalidInput, "image_mean"));
  EXPECT_THAT(loading(R"({"max_image_size": {"longest_edge": 64}})"),
              failsWith(ErrorKind::kInvalidInput, "tiles of 64"));
}

TEST(Resize, GivesTheBytesOfTorchvision) {
  const Json cases = readJsonFile(fixture("resize.json"));
  for (const auto& [name, filter] : {std::pair("bilinear", ResizeFilter::kBilinear),
                                     {"bicubic", ResizeFilter::kBicubic},
                                     {"lanczos", ResizeFilter::kLanczos}}) {
    for (const Json& each : cases.at(name)) {
      const Image image = resize(testPicture(each["from"][0], each["from"][1]), each["to"][0], each["to"][1], filter);
      EXPECT_EQ(Hasher().add(std::as_bytes(std::span(image.rgb))).finishHex(), each["sha256"].get<std::string>())
          << name << each.dump();
    }
  }
}

}  // namespace
}  // namespace reprise
