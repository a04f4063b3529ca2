#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "backends/cpu/cpu_backend.h"
#include "models/model_fixture.h"
#include "support/real_model.h"

namespace reprise::testing {
namespace {

void expectMatches(const Case& expected, const Checkpoint& checkpoint) {
  EXPECT_LT(errorAgainst(expected, checkpoint), kTolerance) << "on the reference back end";
  EXPECT_LT(errorAgainst(expected, checkpoint, *makeCpuBackend({.threads = 2})), kTolerance) << "on the CPU back end";
  EXPECT_EQ(buildModel(checkpoint, Precision::kStored).facts.parameters, expected.parameters());
}

std::vector<float> valuesOf(const Checkpoint& checkpoint, std::string_view name) {
  return Matrix(checkpoint.tensor(name)).readAll();
}

std::string nameOf(const ::testing::TestParamInfo<Case>& info) { return info.param.family + "_" + info.param.name; }

using EveryConfig = ::testing::TestWithParam<Case>;
INSTANTIATE_TEST_SUITE_P(, EveryConfig, ::testing::ValuesIn(allCases()), nameOf);

TEST_P(EveryConfig, MatchesTransformers) { expectMatches(GetParam(), GetParam().open()); }

using ConvertedGguf = ::testing::TestWithParam<Case>;
INSTANTIATE_TEST_SUITE_P(, ConvertedGguf, ::testing::ValuesIn(convertedCases()), nameOf);

TEST_P(ConvertedGguf, MatchesTransformers) { expectMatches(GetParam(), GetParam().openGguf()); }

using EveryFamily = ::testing::TestWithParam<Case>;
INSTANTIATE_TEST_SUITE_P(, EveryFamily, ::testing::ValuesIn(mainCases()), nameOf);

// The fixtures' weights are exact in all three types.
TEST_P(EveryFamily, MatchesTransformersFromEachFloatType) {
  const Checkpoint original = GetParam().open();
  for (const DType type : {DType::kF32, DType::kF16, DType::kBf16}) {
    SCOPED_TRACE(infoOf(type).name);
    TensorStore store;
    Checkpoint checkpoint = original;
    for (const auto& [name, tensor] : original.tensors) {
      store.put(checkpoint, name, tensor.shape, valuesOf(original, name), type);
    }
    expectMatches(GetParam(), checkpoint);
  }
}

TEST(Fusing, ProjectsQueriesKeysAndValuesInOneOp) {
  const auto isFusedQkv = [](const Op& op) {
    const auto* linear = std::get_if<LinearOp>(&op);
    return linear != nullptr && linear->norm && linear->projections.size() == 3;
  };
  for (const char* family : {"llama", "qwen2", "qwen3", "qwen3_moe", "gpt2"}) {
    const Program program = buildModel(Case{family}.open(), Precision::kQ8).program;
    EXPECT_EQ(std::ranges::count_if(program.ops, isFusedQkv), 2) << family;
  }
}

TEST(Layouts, Gpt2NeedsNoPrefix) { expectMatches({"gpt2"}, renamed(Case{"gpt2"}.open(), "transformer.", "")); }

TEST(Layouts, SettingsAndTensorsMayBeNestedInAMultimodalModel) {
  const Case mistral{"llama", "mistral"};
  for (const auto& [from, to] : {std::pair("", "language_model."), std::pair("model.", "model.language_model.")}) {
    Checkpoint checkpoint = renamed(mistral.open(), from, to);
    checkpoint.config = std::make_shared<const Json>(
        Json{{"model_type", "llava"}, {"hidden_size", 7}, {"text_config", *checkpoint.config}});
    expectMatches(mistral, checkpoint);
  }
}

TEST(Layouts, ExpertsMayBeStackedWithGateAndUpFused) {
  const Case moe{"qwen3_moe"};
  Checkpoint checkpoint = moe.open();
  TensorStore store;
  for (const std::string scope : {"model.layers.0.mlp.experts", "model.layers.1.mlp.experts"}) {
    const auto stack = [&](const std::vector<std::string_view>& projections) {
      std::vector<float> values;
      for (int expert = 0; expert < 5; ++expert) {
        for (const std::string_view projection : projections) {
          const std::string name = fmt::format("{}.{}.{}.weight", scope, expert, projection);
          std::ranges::copy(valuesOf(checkpoint, name), std::back_inserter(values));
          checkpoint.tensors.erase(name);
        }
      }
      return values;
    };
    store.put(checkpoint, scope + ".gate_up_proj", {5, 64, 96}, stack({"gate_proj", "up_proj"}));
    store.put(checkpoint, scope + ".down_proj", {5, 96, 32}, stack({"down_proj"}));
  }
  expectMatches(moe, checkpoint);
}

int vocabularyMatrices(const Checkpoint& checkpoint, Precision precision) {
  const Model model = buildModel(checkpoint, precision);
  const auto isVocabulary = [&](const Weight& weight) { return weight.source.rows() == model.facts.vocabularySize; };
  return static_cast<int>(std::ranges::count_if(model.program.weights, isVocabulary));
}

TEST(TiedEmbeddings, AreHeldOnce) {
  for (const Precision precision : {Precision::kStored, Precision::kQ8, Precision::kQ4}) {
    EXPECT_EQ(vocabularyMatrices(Case{"qwen3"}.open(), precision), 1);
    EXPECT_EQ(vocabularyMatrices(Case{"qwen3", "linear"}.openGguf(), precision), 1);
    EXPECT_EQ(vocabularyMatrices(Case{"llama"}.open(), precision), 2);
  }
}

TEST(TiedEmbeddings, AreHeldOnceThoughStoredTwice) {
  Checkpoint checkpoint = Case{"qwen3"}.open();
  TensorStore store;
  store.put(checkpoint, "lm_head.weight", {311, 96}, valuesOf(checkpoint, "model.embed_tokens.weight"), DType::kBf16);
  EXPECT_EQ(vocabularyMatrices(checkpoint, Precision::kStored), 1);
  expectMatches({"qwen3"}, checkpoint);
}

TEST(TiedEmbeddings, MayBeStoredAsTheOutputProjection) {
  expectMatches({"qwen3"}, renamed(Case{"qwen3"}.open(), "model.embed_tokens", "lm_head"));
}

TEST(TiedEmbeddings, GiveWayToAnOutputProjectionThatDiffers) {
  expectMatches({"llama"}, withConfig(Case{"llama"}.open(), R"({"tie_word_embeddings": true})"));
}

TEST(Precision, NarrowsMatricesButNotRoutersOrRowsThatFitNoBlock) {
  const Program program = buildModel(Case{"qwen3_moe", "sparse_step"}.open(), Precision::kQ4).program;
  std::map<std::string, DType> types;
  for (const Weight& weight : program.weights) types[weight.source.tensor().name] = weight.type;
  EXPECT_EQ(types.at("model.layers.1.mlp.experts.4.down_proj.weight"), DType::kQ40);
  EXPECT_EQ(types.at("model.layers.1.mlp.gate.weight"), DType::kBf16);
  EXPECT_EQ(types.at("model.layers.0.mlp.down_proj.weight"), DType::kBf16);  // 40 columns
  EXPECT_EQ(types.at("lm_head.weight"), DType::kQ80);
}

// The reference back end is slow at this size, and the tiny models cover it.
void expectRealMatches(const Case& expected, const std::filesystem::path& folder) {
  const Checkpoint checkpoint = openCheckpoint(folder);
  EXPECT_LT(errorAgainst(expected, checkpoint, *makeCpuBackend({})), kTolerance);
  EXPECT_EQ(buildModel(checkpoint, Precision::kStored).facts.parameters, expected.parameters());
}

TEST(RealModels, SmolLm2MatchesTransformers) {
  REPRISE_REAL_MODEL(folder, kRealChatModel);
  expectRealMatches({"real_smollm2"}, folder);
}

TEST(RealModels, Gpt2MatchesTransformers) {
  REPRISE_REAL_MODEL(folder, kRealGpt2);
  expectRealMatches({"real_gpt2"}, folder);
}

}  // namespace
}  // namespace reprise::testing
