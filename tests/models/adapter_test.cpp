#include "models/adapter.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>

#include "backends/cpu/cpu_backend.h"
#include "backends/reference/reference_backend.h"
#include "base/files.h"
#include "formats/safetensors.h"
#include "models/model_fixture.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"

namespace reprise::testing {
namespace {

namespace fs = std::filesystem;

fs::path adapterFixture(const std::string& name) { return fs::path(REPRISE_FIXTURES) / "adapters" / name; }

std::vector<std::string> fixtureNames() {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(adapterFixture("")))
    names.push_back(entry.path().filename().string());
  std::ranges::sort(names);
  return names;
}

class PeftAdapter : public ::testing::TestWithParam<std::string> {
 protected:
  // The distances of the log-probabilities from PEFT's.
  std::vector<float> errors(const Checkpoint& checkpoint, const Backend& backend, Precision precision) const {
    Model model = buildModel(checkpoint, precision);
    const AdapterId adapter = addAdapter(model, checkpoint, folder).id;
    const std::vector<int32_t> tokens = probe.at("tokens");
    const int count = static_cast<int>(tokens.size());
    const std::vector pages = {PageId{0}};
    const std::vector<std::span<const PageId>> tables(model.program.pageGroups.size(), pages);
    const StepLimits limits{count, count, 1, count, 64, std::vector(tables.size(), 1), KvType::kF32, 1};
    const auto executable = backend.bind(model.program, limits);
    StepInputs inputs(model.program, limits);
    inputs.add(tokens, 0, {tables, SlotId{0}, adapter}, count);
    const Logits logits = executable->step(inputs);

    const std::vector<float> wanted =
        Matrix(readSafetensors(folder / "expected.safetensors").tensors.at("logprobs")).readAll();
    std::vector<float> found;
    for (const int row : probe.at("rows")) {
      const double normalizer = logSumExp(logits[row]);
      for (size_t id = 0; id < logits[row].size(); id += probe.at("stride").get<size_t>()) {
        found.push_back(static_cast<float>(std::abs(logits[row][id] - normalizer - wanted.at(found.size()))));
      }
    }
    EXPECT_EQ(found.size(), wanted.size());
    return found;
  }

  fs::path folder = adapterFixture(GetParam());
  Json probe = readJsonFile(folder / "expected.json");
  Case base{probe.at("family"), probe.at("config")};
  std::unique_ptr<Backend> cpu = makeCpuBackend({.threads = 1});
};

TEST_P(PeftAdapter, GivesTheLogitsOfPeft) {
  const auto near = ::testing::Each(::testing::Lt(kTolerance));
  EXPECT_THAT(errors(base.open(), *cpu, Precision::kStored), near);
  EXPECT_THAT(errors(base.open(), *makeReferenceBackend(), Precision::kStored), near);
  if (exists(base.referenceFolder() / (base.name + ".gguf"))) {
    EXPECT_THAT(errors(base.openGguf(), *cpu, Precision::kStored), near);
  }
}

TEST_P(PeftAdapter, StaysNearThemOnEightBitWeights) {
  const std::vector<float> found = errors(base.open(), *cpu, Precision::kQ8);
  // Rounding a product's two sides to 8 bits moves it by about 1%, and these logits spread over a few nats.
  EXPECT_LT(std::accumulate(found.begin(), found.end(), 0.0F) / static_cast<float>(found.size()), 0.1F);
}

INSTANTIATE_TEST_SUITE_P(Fixtures, PeftAdapter, ::testing::ValuesIn(fixtureNames()),
                         [](const auto& info) { return info.param; });

// Adapters of the test's own making, on the tiny Llama, whose q_proj is 96 by 96.
class MadeAdapter : public ::testing::Test {
 protected:
  using Shapes = std::map<std::string, std::vector<int64_t>>;
  static constexpr std::string_view kQueries = "base_model.model.model.layers.0.self_attn.q_proj";

  static Shapes pairOn(std::string_view module, int64_t outputs = 96, int64_t inputs = 96) {
    return {{std::string(module) + ".lora_A.weight", {2, inputs}},
            {std::string(module) + ".lora_B.weight", {outputs, 2}}};
  }

  AddedAdapter add(std::string_view changes, const Shapes& shapes = pairOn(kQueries), float value = 0.5F) {
    Json config = {{"peft_type", "LORA"}, {"r", 2}, {"lora_alpha", 4}};
    config.update(parseJson(changes, "the test"));
    Json header = Json::object();
    size_t bytes = 0;
    for (const auto& [name, shape] : shapes) {
      const size_t end = bytes + std::accumulate(shape.begin(), shape.end(), sizeof(float), std::multiplies());
      header[name] = {{"dtype", "F32"}, {"shape", shape}, {"data_offsets", {bytes, end}}};
      bytes = end;
    }
    const std::string text = header.dump();
    const uint64_t length = text.size();
    const std::vector values(bytes / sizeof(float), value);
    std::string file = std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
    if (bytes > 0) file.append(reinterpret_cast<const char*>(values.data()), bytes);
    const fs::path name = std::to_string(++made);
    folder.write(name / "adapter_config.json", config.dump());
    return addAdapter(model, checkpoint, folder.write(name / "adapter_model.safetensors", file).parent_path());
  }

  AddedAdapter addWith(const std::string& name, const std::vector<int64_t>& shape) {
    Shapes shapes = pairOn(kQueries);
    shapes[name] = shape;
    return add("{}", shapes);
  }

  TempDir folder;
  int made = 0;
  Checkpoint checkpoint = Case{"llama"}.open();
  Model model = buildModel(checkpoint, Precision::kStored);
};

TEST_F(MadeAdapter, IsKnownByItsContentAndScaleButNotByItsName) {
  const AddedAdapter first = add("{}");
  const AddedAdapter same = add(R"({"lora_dropout": 0.1, "modules_to_save": [], "use_dora": false})");
  EXPECT_EQ(same.id, AdapterId{1});
  EXPECT_EQ(same.digest, first.digest);
  EXPECT_NE(add(R"({"lora_alpha": 5})").digest, first.digest);
  EXPECT_NE(add(R"({"use_rslora": true})").digest, first.digest);
  EXPECT_NE(add("{}", pairOn(kQueries), 0.25F).digest, first.digest);
  EXPECT_NE(add("{}", pairOn("model.layers.1.self_attn.q_proj")).digest, first.digest);
}

TEST_F(MadeAdapter, RefusesEachFeatureThatWeLackByName) {
  const Json features = parseJson(R"({"use_dora": true, "modules_to_save": ["lm_head"], "bias": "all",
      "lora_bias": true, "peft_type": "IA3", "init_lora_weights": "pissa_niter_4", "layer_replication": [[0, 1]],
      "target_parameters": ["experts.down_proj"], "alora_invocation_tokens": [1], "trainable_token_indices": [0]})",
                                  "the test");
  for (const auto& entry : features.items()) {
    EXPECT_THAT(
        [&] {
          add(Json{{entry.key(), entry.value()}}.dump());
        },
        failsWith(ErrorKind::kUnsupported, entry.key(), "adapter_config.json"));
  }
}

TEST_F(MadeAdapter, RefusesTensorsThatItWouldNotApply) {
  for (const auto& entry : Shapes{{"model.embed_tokens.lora_embedding_A", {2, 300}},
                                  {"model.layers.0.self_attn.q_proj.lora_magnitude_vector", {96}},
                                  {"model.layers.0.self_attn.q_proj.lora_B.bias", {96}},
                                  {"model.norm.weight", {96}}}) {
    EXPECT_THAT([&] { addWith(entry.first, entry.second); }, failsWith(ErrorKind::kUnsupported, entry.first));
  }
  EXPECT_THAT(
      [&] {
        addWith("lm_head.base_layer.weight", {300, 96});
      },
      failsWith(ErrorKind::kUnsupported, "whole matrix of lm_head"));
  EXPECT_THAT([&] { add("{}", pairOn("model.layers.0.mlp.experts.1.up_proj")); },
              failsWith(ErrorKind::kUnsupported, "routed experts"));
  EXPECT_TRUE(model.program.adapters.empty());
}

TEST_F(MadeAdapter, RefusesAnAdapterOfAnotherModel) {
  for (const std::string module : {"model.layers.2.self_attn.q_proj", "model.layers.0.self_attn.k_proj", "lm_head",
                                   "model.vision_tower.layers.0.self_attn.q_proj", "model", "model.layers.0"}) {
    EXPECT_THAT([&] { add("{}", pairOn(module)); }, failsWith(ErrorKind::kInvalidInput, module, "no such linear"));
  }
  EXPECT_THAT([&] { add("{}", pairOn("model.embed_tokens", 300)); }, failsWith(ErrorKind::kInvalidInput, "no such"));
  EXPECT_THAT([&] { addAdapter(model, checkpoint, adapterFixture("gpt2")); },
              failsWith(ErrorKind::kInvalidInput, "c_attn"));
}

TEST_F(MadeAdapter, RefusesBrokenFiles) {
  const auto invalid = [](const char* words) { return failsWith(ErrorKind::kInvalidInput, words); };
  EXPECT_THAT([&] { add("{}", {}); }, invalid("would change nothing"));
  EXPECT_THAT([&] { addWith("model.layers.0.mlp.up_proj.lora_A.weight", {2, 96}); }, invalid("lacks lora_B"));
  EXPECT_THAT([&] { addWith("model.layers.0.self_attn.q_proj.lora_A.weight", {2, 96}); }, invalid("two names"));
  EXPECT_THAT([&] { add(R"({"r": 3})"); }, invalid("should have 3"));
  EXPECT_THAT([&] { add(R"({"r": 100000})"); }, invalid("1,024"));
  EXPECT_THAT([&] { add(R"({"lora_alpha": 0})"); }, invalid("the scale of"));
  EXPECT_THAT([&] { add(R"({"rank_pattern": {"[": 2}})"); }, invalid("regular expression"));
  EXPECT_THAT([&] { add("{}", pairOn(kQueries), NAN); }, invalid("NaN"));
}

TEST_F(MadeAdapter, SaysWhatAFolderLacks) {
  const auto load = [&](const fs::path& path) { return [=, this] { addAdapter(model, checkpoint, path); }; };
  EXPECT_THAT(load(folder.path() / "none"), failsWith(ErrorKind::kNotFound, "no adapter at"));
  EXPECT_THAT(load(folder.path()), failsWith(ErrorKind::kNotFound, "adapter_model.safetensors"));
  folder.write("adapter_model.bin", "");
  EXPECT_THAT(load(folder.path()), failsWith(ErrorKind::kUnsupported, "pickle"));
  folder.write("adapter_model.safetensors", "");
  EXPECT_THAT(load(folder.path()), failsWith(ErrorKind::kNotFound, "adapter_config.json"));
}

TEST_F(MadeAdapter, TakesTheFileOfAnEdgeExportAlone) {
  const std::string name = "processed_adapter_model.safetensors";
  const fs::path alone = folder.write(name, readFile(adapterFixture("llama_edge") / name, 1 << 20));
  EXPECT_EQ(addAdapter(model, checkpoint, alone).digest,
            addAdapter(model, checkpoint, adapterFixture("llama_edge")).digest);
}

}  // namespace
}  // namespace reprise::testing
