// What Mamba-2, Granite 4 and Nemotron-H need beyond matching transformers, which families_test.cpp checks.

#include <gtest/gtest.h>

#include <array>

#include "models/family.h"
#include "models/model_fixture.h"
#include "support/expect_error.h"

namespace reprise::testing {
namespace {

using enum ErrorKind;

TEST(MambaFamilies, NameTheSettingThatTheyCannotFollow) {
  struct Row {
    Case model;
    std::string changes;
    ErrorKind kind;
    std::string words;
  };
  const Case mamba{"mamba2"};
  const Case granite{"granitemoehybrid"};
  const Case nemotron{"nemotron_h", "experts"};
  const std::vector<Row> rows = {
      {mamba, R"({"rms_norm": false})", kUnsupported, "rms_norm"},
      {mamba, R"({"hidden_act": "mish"})", kUnsupported, "hidden_act"},
      {mamba, R"({"per_layer_config": {"0": {"n_groups": 1}}})", kUnsupported, "per_layer_config"},
      {mamba, R"({"conv_kernel": 17})", kInvalidInput, "conv_kernel"},
      {mamba, R"({"n_groups": 4})", kInvalidInput, "4 groups"},
      {mamba, R"({"n_groups": 0})", kInvalidInput, "n_groups"},
      {mamba, R"({"num_heads": 4096, "head_dim": 4096, "n_groups": 4096, "state_size": 4096})", kInvalidInput,
       "in_proj"},
      {mamba, R"({"time_step_limit": [1]})", kInvalidInput, "time_step_limit"},
      {mamba, R"({"time_step_limit": [2, 1]})", kInvalidInput, "time_step_limit"},
      {mamba, R"({"time_step_limit": [0, NaN]})", kInvalidInput, "time_step_limit"},
      {mamba, R"({"time_step_limit": [Infinity, Infinity]})", kInvalidInput, "time_step_limit"},
      {mamba, R"({"time_step_limit": [0, "inf"]})", kInvalidInput, "time_step_limit"},
      {granite, R"({"position_embedding_type": "alibi"})", kUnsupported, "alibi"},
      {granite, R"({"layer_types": ["mamba", "sliding_attention", "mamba"]})", kUnsupported, "sliding_attention"},
      {granite, R"({"layer_types": ["mamba"]})", kInvalidInput, "1 entries for 3 layers"},
      {granite, R"({"mamba_n_heads": 6})", kInvalidInput, "mamba_n_heads"},
      {granite, R"({"logits_scaling": 0})", kInvalidInput, "logits_scaling"},
      {granite, R"({"num_local_experts": 2, "num_experts_per_tok": 3})", kInvalidInput, "3 of 2 experts"},
      {nemotron, R"({"n_group": 5, "topk_group": 3})", kUnsupported, "n_group"},
      {nemotron, R"({"attention_bias": true})", kUnsupported, "attention_bias"},
      {nemotron, R"({"sliding_window": 128})", kUnsupported, "sliding_window"},
      {nemotron, R"({"hybrid_override_pattern": "MGE"})", kUnsupported, "MGE"},
      {nemotron, R"({"hybrid_override_pattern": ""})", kInvalidInput, "hybrid_override_pattern"},
      {nemotron, R"({"layers_block_type": ["mamba", "conv"]})", kUnsupported, "conv"},
  };
  for (const auto& [model, changes, kind, words] : rows) {
    EXPECT_THAT(buildingModel(withConfig(model.open(), changes)), failsWith(kind, words)) << changes;
  }
}

TEST(MambaFamilies, NameTheGgufKeyThatTheyCannotFollow) {
  const auto with = [](const Case& model, std::string_view key, uint32_t value) {
    return buildingModel(withGgufKey(model.openGguf(), key, value));
  };
  const Case experts{"nemotron_h", "experts_latent"};
  EXPECT_THAT(with({"mamba2"}, "mamba2.ssm.group_count", 5), failsWith(kInvalidInput, "5 groups"));
  EXPECT_THAT(with({"nemotron_h"}, "nemotron_h.attention.head_count", 0), failsWith(kInvalidInput, "head_count"));
  EXPECT_THAT(with(experts, "nemotron_h_moe.expert_group_count", 5), failsWith(kUnsupported, "expert_group_count"));
  EXPECT_THAT(with(experts, "nemotron_h_moe.nextn_predict_layers", 3),
              failsWith(kInvalidInput, "nextn_predict_layers"));
}

// The norm of a mixer with one group, as in every Granite 4, is [1, channels] until llama.cpp quantises the file.
TEST(MambaFamilies, FindAGgufTensorThatHasLostItsOuterAxisOfOne) {
  const Case model{"granitemoehybrid", "attention_bias"};
  const Checkpoint converted = model.openGguf();
  const int64_t width = converted.tensor("output_norm.weight").shape.front();
  const Config config{.family = &kGraniteHybrid};
  std::vector<UsedTensor> used;
  const auto norm = [&](const Checkpoint& checkpoint, const std::vector<int64_t>& shape) {
    return Weights(checkpoint, config, used)["norm"].values(".weight", shape);
  };
  EXPECT_EQ(norm(converted, {1, width}), norm(model.open(), {width}));
  EXPECT_THAT([&] { norm(converted, {2, width / 2}); }, failsWith(kInvalidInput, "shape"));
  EXPECT_THAT([&] { norm(model.open(), {1, width}); }, failsWith(kInvalidInput, "shape"));
}

TEST(MambaFamilies, DeclareStateOnlyForTheLayersThatKeepSome) {
  // A Mamba-2 layer keeps a matrix for each head, and the last inputs of x, B and C.
  const auto expectState = [](const Case& model, size_t attentionLayers, int64_t floats) {
    const Model built = buildModel(model.open(), Precision::kStored);
    int64_t declared = 0;
    for (const auto& [heads, rows, cols] : built.program.recurrent) declared += int64_t{heads} * rows * cols;
    EXPECT_EQ(declared, floats) << model.family;
    EXPECT_EQ(built.program.states.size(), attentionLayers) << model.family;
    EXPECT_FALSE(built.facts.contextIsHardLimit) << model.family;
  };
  expectState({"mamba2"}, 0, 2L * (192 * 24 + 3 * (192 + 2 * 2 * 24)));
  expectState({"granitemoehybrid"}, 1, 2L * (128 * 20 + 3 * (128 + 2 * 2 * 20)));
  expectState({"nemotron_h"}, 1, 2L * (192 * 12 + 2 * (192 + 2 * 3 * 12)));
}

TEST(MambaFamilies, QuantiseEveryMatrixButTheRouters) {
  for (const Case& model :
       {Case{"mamba2"}, Case{"granitemoehybrid", "experts"}, Case{"nemotron_h", "experts_latent"}}) {
    const Program program = buildModel(model.open(), Precision::kQ8).program;
    for (const Weight& weight : program.weights) {
      const std::string& name = weight.source.tensor().name;
      const bool isRouter = name.ends_with("router.layer.weight") || name.ends_with("gate.weight");
      EXPECT_EQ(weight.type, isRouter ? DType::kBf16 : DType::kQ80) << name;
    }
  }
}

TEST(NemotronH, ReadsTheOlderKeyForTheSizeOfAHead) {
  const Case model{"nemotron_h"};
  const Checkpoint older = withConfig(withoutKey(model.open(), "head_dim"), R"({"attention_head_dim": 24})");
  EXPECT_LT(errorAgainst(model, older), kTolerance);
}

TEST(NemotronH, LeavesOutTheDraftBlockOfAGguf) {
  const Case model{"nemotron_h", "experts_latent"};
  Checkpoint checkpoint = model.openGguf();
  checkpoint.gguf->setUint32("nemotron_h_moe.block_count", 4);
  checkpoint.gguf->setUint32("nemotron_h_moe.nextn_predict_layers", 1);
  checkpoint.gguf->setInt32s("nemotron_h_moe.attention.head_count_kv", std::array{0, 2, 0, 2});
  checkpoint.gguf->setInt32s("nemotron_h_moe.feed_forward_length", std::array{0, 0, 32, 32});
  EXPECT_LT(errorAgainst(model, checkpoint), kTolerance);
}

}  // namespace
}  // namespace reprise::testing
