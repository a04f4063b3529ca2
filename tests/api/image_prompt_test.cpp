#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <nlohmann/json.hpp>
#include <tuple>

#include "api/image_reader.h"
#include "api/image_requests.h"
#include "api/prompt.h"
#include "formats/safetensors.h"
#include "support/expect_error.h"
#include "support/real_model.h"

namespace reprise::testing {
namespace {

using ::testing::HasSubstr;

constexpr std::string_view kQwenImage = "<|vision_start|><|image_pad|><|vision_end|>";

Prompt promptOf(const OpenedModel& model, const Request& request) { return makePrompt(model, request, request); }

int64_t countOf(const OpenedModel& model, const Prompt& prompt, std::string_view token) {
  return std::ranges::count(prompt.tokens, model.tokenizer.find(token).value());
}

Request requestOf(const Json& probe) {
  std::vector<Part> parts;
  for (const Json& part : probe.at("parts")) {
    parts.push_back(part.is_string() ? text(part) : frame(testPicture(part[0], part[1])));
  }
  Request request = fromParts(std::move(parts), 1);
  request.numLogprobs = 1024;
  return request;
}

TEST(ImagePrompts, GiveTheTokensAndTheProbabilitiesOfTransformers) {
  for (const std::string family :
       {"smolvlm", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "smolvlm/gguf", "qwen3_vl/gguf", "qwen3_5/gguf"}) {
    const std::string reference = visionModel(family.substr(0, family.find('/')));
    const Json probes = readJsonFile(reference + ".json");
    const Safetensors expected = readSafetensors(reference + ".safetensors");
    for (const auto& [name, probe] : probes.items()) {
      SCOPED_TRACE(family + " " + name);
      RuntimeConfig config = seeing(family);
      config.weights = WeightPrecision::kStored;
      config.kv = KvPrecision::kF32;
      config.context = 1024;
      config.imageMaxTokens = probe.at("image_max_tokens");
      const Request request = requestOf(probe);
      EXPECT_EQ(promptOf(openModel(config), request).tokens, probe.at("tokens").get<Tokens>());

      const GenerationResult result = LLMInferenceRuntime(config).submit(request).result();
      ASSERT_FALSE(result.error) << result.error->what();
      const std::vector<LogprobEntry>& entries = result.logprobs.at(0);
      std::vector<float> lastRow(entries.size());
      const auto bytes = expected.tensors.at(name).bytes.last(sizeof(float) * lastRow.size());
      std::memcpy(lastRow.data(), bytes.data(), bytes.size());
      for (const LogprobEntry& entry : entries) ASSERT_NEAR(entry.logprob, lastRow[entry.tokenId], 1e-3);
    }
  }
}

// After a grid, rotary positions lag behind the tokens' own, in decode steps as in a prefill.
TEST(ImagePrompts, DecodeToTheBitsOfAPrefillOfTheSameTokens) {
  RuntimeConfig config = seeing("qwen3_vl");
  config.blockReuseConfig.enableReuse = false;
  LLMInferenceRuntime runtime(config);
  const auto lastStep = [&](const char* words, int length) {
    Request request = fromParts({picture(), text(words)}, length);
    request.applyChatTemplate = false;
    request.logitBias = {{idOf('#'), 100}};
    return runtime.submit(request).result().logprobs.at(length - 1).at(0).logprob;
  };
  EXPECT_EQ(lastStep("#", 4), lastStep("####", 1));
}

TEST(ImagePrompts, LeaveATypedMarkerAsText) {
  const OpenedModel model = openModel(seeing("qwen3_vl"));
  const Prompt plain = promptOf(model, fromParts({picture(), picture(1)}));
  const std::string marker(kQwenImage);
  const Prompt typed =
      promptOf(model, fromParts({text(marker), picture(), text(marker), picture(1), text("<|im_end|>")}));
  for (const char* token : {"<|image_pad|>", "<|vision_start|>", "<|im_end|>"}) {
    EXPECT_EQ(countOf(model, typed, token), countOf(model, plain, token)) << token;
  }
  EXPECT_EQ(countOf(model, promptOf(model, fromUser(marker, 1)), "<|image_pad|>"), 0);
}

TEST(ImagePrompts, TakeTheStartOfAnAnswerAsText) {
  const OpenedModel model = openModel(seeing("qwen3_vl"));
  const Request request = fromParts({picture()});
  const Prompt open = promptOf(model, request);
  const Prompt started = makePrompt(model, request, request, {.answerStart = "#<|im_end|>"});
  EXPECT_EQ(firstOf(started.tokens, static_cast<int>(open.tokens.size()) + 1), open.tokens + Tokens{idOf('#')});
  EXPECT_EQ(countOf(model, started, "<|im_end|>"), 1);
}

TEST(ImagePrompts, KeepTheImageOfAToolsResult) {
  const OpenedModel model = openModel(seeing("qwen3_vl"));
  Request request = fromUser("Look around.", 1);
  request.tools = {{"camera", "Takes a picture", ""}};
  request.messages.push_back({.role = "assistant", .toolCalls = {{"a", "camera", "{}"}, {"b", "camera", "{}"}}});
  request.messages.push_back({.role = "tool", .contents = {text("Left: "), picture()}, .toolCallId = "a"});
  request.messages.push_back({.role = "tool", .contents = {picture(1)}, .toolCallId = "b"});
  const Prompt prompt = promptOf(model, request);
  EXPECT_EQ(prompt.attachments.runs().size(), 2);
  EXPECT_THAT(prompt.formatted.formattedCompleteRequest,
              HasSubstr(fmt::format("returned:\nLeft: {0}\n\nUse this result to answer.\n\nThe tool returned:\n{0}",
                                    kQwenImage)));
}

TEST(ImagePrompts, PassATemplateThatTakesOnlyStringsAndRefuseOneThatDropsThem) {
  const EditedModel edited("../vision/qwen3_vl");
  const auto formatted = [&](const char* source) {
    edited.write("chat_template.jinja", source);
    const Request request = fromParts({text("a<|image_pad|>"), picture(), text("b")});
    return promptOf(openModel({.model = edited.path()}), request).formatted.formattedCompleteRequest;
  };
  EXPECT_EQ(formatted("{{ '[' + messages[0].content + ']' }}"), "[a<|image_pad|><|image_pad|>b]");
  EXPECT_THAT([&] { formatted("{% for part in messages[0].content %}{{ part.text }}{% endfor %}"); },
              failsWith(ErrorKind::kInvalidInput, "writes only 0 of the images"));
}

TEST(ImageErrors, EndTheirOwnRequestAlone) {
  LLMInferenceRuntime runtime(seeing("qwen3_vl"));
  Part twoSources = picture();
  twoSources.content = "cat.jpg";
  Request raw = fromParts({text("<|image_pad|>"), picture()});
  raw.applyChatTemplate = false;
  const std::vector<std::tuple<Request, ErrorKind, const char*>> cases = {
      {fromParts({{"image", "/nowhere/cat.jpg"}}), ErrorKind::kNotFound, "/nowhere/cat.jpg"},
      {fromParts({picture(), {"image"}}), ErrorKind::kInvalidInput, "image 2 needs just one source"},
      {fromParts({twoSources}), ErrorKind::kInvalidInput, "image 1 needs just one source"},
      {fromParts({frame({4, 4, {1, 2, 3}})}), ErrorKind::kInvalidInput, "4x4 with 3 bytes"},
      {fromParts({frame({-1, -1, {1, 2, 3}})}), ErrorKind::kInvalidInput, "-1x-1"},
      {fromParts({frame({100'000, 100'000, {}})}), ErrorKind::kCapacity, "10,000,000,000 pixels"},
      {fromParts({frame({70'000, 1, std::vector<uint8_t>(210'000)})}), ErrorKind::kCapacity, "65,535 pixels a side"},
      {fromParts(std::vector(257, picture())), ErrorKind::kCapacity, "257 images, but may have 256"},
      {fromParts(std::vector(100, picture())), ErrorKind::kCapacity, "--image-max-tokens"},
      {fromParts({{"audio", "question.wav"}}), ErrorKind::kUnsupported, "--transcriber"},
      {fromParts({{"video", "film.mp4"}}), ErrorKind::kUnsupported, "\"video\""},
      {raw, ErrorKind::kInvalidInput, "do not match its images"},
  };
  LLMGenerationRequest batch;
  for (const auto& [request, kind, words] : cases) batch.requests.push_back(request);
  batch.requests.push_back(fromParts({picture()}));
  LLMGenerationResponse response;
  EXPECT_FALSE(runtime.handleRequest(batch, response));
  for (size_t i = 0; const auto& [request, kind, words] : cases) {
    EXPECT_THAT([&] { throw Error(response.errors[i].value()); }, failsWith(kind, words));
    ++i;
  }
  EXPECT_EQ(response.outputIds.back().size(), 4);
  EXPECT_EQ(runtime.getMultimodalMetrics().totalImages, 1);
}

TEST(ImageEncoders, CountInThePlanUnlessTheyAreLeftOut) {
  RuntimeConfig config = seeing("qwen3_vl");
  const auto backend = makeBackend(config);
  const auto planned = [&] { return planMemory(openModel(config), *backend, config); };
  const MemoryPlan small = planned();
  config.imageMaxTokens = 4000;
  EXPECT_GT(planned().work, small.work);
  config.multimodalDir = "none";
  EXPECT_GT(small.encoders.weights, 0);
  EXPECT_EQ(planned().weights, small.weights - small.encoders.weights);
  LLMInferenceRuntime blind(config);
  EXPECT_THAT(blind.submit(fromParts({picture()})).result().error.value().what(), HasSubstr("--mmproj is none"));
  EXPECT_EQ(blind.getMultimodalMetrics().totalImages, 0);
}

TEST(ImageEncoders, AreNotDroppedForALimitOutOfRange) {
  EXPECT_THAT([] { openModel({.model = visionModel("qwen3_vl"), .imageMaxTokens = 16'385}); },
              failsWith(ErrorKind::kInvalidInput, "--image-max-tokens", "16,384"));
}

TEST(ImageEncoders, ThatAreDamagedCostOnlyImagesUnlessTheyWereNamed) {
  const EditedModel edited("../vision/qwen3_vl");
  edited.write("preprocessor_config.json", "{");
  LLMInferenceRuntime runtime(edited.path());
  EXPECT_FALSE(runtime.submit(fromUser("Hi", 2)).result().error);
  EXPECT_THAT(runtime.submit(fromParts({picture()})).result().error.value().what(),
              HasSubstr("preprocessor_config.json"));
  EXPECT_THAT([&] { LLMInferenceRuntime(edited.path(), edited.path()); },
              failsWith(ErrorKind::kInvalidInput, "preprocessor_config.json"));
}

TEST(ImageReader, LetsGoOfLargeFramesOnceItsBudgetIsSpent) {
  const OpenedModel model = openModel(seeing("qwen3_vl"));
  const Part part = frame({2048, 2048, std::vector<uint8_t>(3 << 22)});
  std::vector<std::shared_ptr<const Attachment>> held;
  int64_t pixels = 0;
  const auto read = [&] { held.push_back(model.encoders.images->read(part, "image", BlockHash(), pixels)); };
  read();
  EXPECT_EQ(part.frame.use_count(), 1) << "a new image is kept only scaled";
  for (int i = 0; i < 7; ++i) read();
  EXPECT_EQ(part.frame.use_count() - 1, ImageReader::kHeldBytes / part.frame->rgb.size());
  EXPECT_EQ(held[1]->pieces()->at(0).rgb, held[0]->pieces()->at(0).rgb);
  held.clear();
  read();
  EXPECT_EQ(part.frame.use_count(), 2);
}

constexpr const char* kRealVisionModel = "HuggingFaceTB/SmolVLM-256M-Instruct";

// A red circle and a blue square on white, as in tools/make_vision_fixtures.py.
Part drawing() {
  Image image{320, 150, {}};
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      const bool circle = (x - 80) * (x - 80) + (y - 75) * (y - 75) < 55 * 55;
      const bool square = std::abs(x - 240) < 50 && std::abs(y - 75) < 50;
      for (const bool dark : {square, circle || square, circle}) image.rgb.push_back(dark ? 0 : 255);
    }
  }
  return frame(std::move(image));
}

Request aboutTheDrawing(const std::string& question, int length) {
  Request request = fromParts({drawing(), text(question)}, length);
  request.ignoreEos = false;
  return request;
}

TEST(RealVision, GivesTheTokensOfTransformers) {
  REPRISE_REAL_MODEL(folder, kRealVisionModel);
  const Json expected = readJsonFile(visionModel("real_smolvlm.json"));
  RuntimeConfig config{.model = folder.string(), .imageMaxTokens = expected.at("image_max_tokens")};
  config.weights = WeightPrecision::kStored;
  config.kv = KvPrecision::kF32;
  const Request request = aboutTheDrawing(expected.at("question"), static_cast<int>(expected.at("answer").size()));
  EXPECT_EQ(promptOf(openModel(config), request).tokens, expected.at("tokens").get<Tokens>());
  const GenerationResult result = LLMInferenceRuntime(config).submit(request).result();
  ASSERT_EQ(result.outputIds, expected.at("answer").get<Tokens>());
  for (size_t step = 0; step < result.outputIds.size(); ++step) {
    EXPECT_NEAR(result.logprobs.at(step).at(0).logprob, expected.at("logprobs").at(step).get<double>(), 1e-3) << step;
  }
}

TEST(RealVision, SeesAtEightBitsAndAnswersAgainWithoutTheEncoder) {
  REPRISE_REAL_MODEL(folder, kRealVisionModel);
  LLMInferenceRuntime runtime(RuntimeConfig{.model = folder.string(), .imageMaxTokens = 64});
  const auto ask = [&](const char* question) {
    return runtime.submit(aboutTheDrawing(question, 16)).result().outputText;
  };
  EXPECT_THAT(ask("What color is the shape on the left?"), ::testing::ContainsRegex("[Rr]ed"));
  EXPECT_THAT(ask("What color is the shape on the right?"), ::testing::ContainsRegex("[Bb]lue"));
  EXPECT_EQ(runtime.getMultimodalMetrics().encodedImages, 1);
}

}  // namespace
}  // namespace reprise::testing
