// What is special to LFM2 and Qwen3.5. families_test.cpp checks their fixtures against transformers.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "models/model_fixture.h"
#include "support/expect_error.h"

namespace reprise::testing {
namespace {

using enum ErrorKind;

auto buildingGgufWith(const std::string& family, std::string_view key, uint32_t value) {
  return buildingModel(withGgufKey(Case{family}.openGguf(), key, value));
}

TEST(Lfm2, KeepsPagesForItsAttentionAndRecurrentStateForItsConvolutions) {
  const Program program = programOf(Case{"lfm2"}.open());
  EXPECT_EQ(program.states.size(), 1);
  EXPECT_EQ(program.recurrent.size(), 2);
}

TEST(Lfm2, NamesTheSettingThatItCannotFollow) {
  EXPECT_THAT(buildingWith("lfm2", R"({"block_use_swiglu": false})"), failsWith(kUnsupported, "block_use_swiglu"));
  EXPECT_THAT(buildingWith("lfm2", R"({"layer_types": ["conv", "sliding_attention", "conv"]})"),
              failsWith(kUnsupported, "sliding_attention", "conv, full_attention"));
  EXPECT_THAT(buildingWith("lfm2", R"({"partial_rotary_factor": 0.5})"),
              failsWith(kUnsupported, "partial_rotary_factor"));
  EXPECT_THAT(buildingWith("lfm2", R"({"block_ffn_dim_multiplier": 1e300})"),
              failsWith(kInvalidInput, "block_ffn_dim_multiplier"));
  EXPECT_THAT(buildingWith("lfm2", R"({"tie_embedding": false})"), failsWith(kInvalidInput, "lm_head.weight"));
  EXPECT_THAT(buildingGgufWith("lfm2", "lfm2.attention.sliding_window", 30), failsWith(kUnsupported, "sliding_window"));
  EXPECT_THAT(buildingGgufWith("lfm2_moe", "lfm2moe.expert_gating_func", 1),
              failsWith(kUnsupported, "expert_gating_func"));
}

TEST(Qwen35, NamesTheSettingThatItCannotFollow) {
  const auto with = [](std::string_view changes) { return buildingWith("qwen3_5_moe", changes); };
  EXPECT_THAT(with(R"({"attn_output_gate": false})"), failsWith(kUnsupported, "attn_output_gate"));
  EXPECT_THAT(with(R"({"norm_topk_prob": false})"), failsWith(kUnsupported, "norm_topk_prob"));
  EXPECT_THAT(with(R"({"output_gate_type": "sigmoid"})"), failsWith(kUnsupported, "output_gate_type", "swish"));
  EXPECT_THAT(with(R"({"layer_types": ["mamba", "full_attention"]})"), failsWith(kUnsupported, "mamba"));
  EXPECT_THAT(with(R"({"linear_num_value_heads": 5})"), failsWith(kInvalidInput, "linear_num_value_heads", "2 key"));
  for (const double factor : {0.01, 1.5, 1e300}) {
    EXPECT_THAT(with(fmt::format(R"({{"rope_parameters": {{"partial_rotary_factor": {}}}}})", factor)),
                failsWith(kInvalidInput, "partial_rotary_factor"));
  }
}

TEST(Qwen35, NamesTheGgufKeyThatDoesNotFit) {
  for (const char* key : {"qwen35.nextn_predict_layers", "qwen35.ssm.time_step_rank", "qwen35.ssm.inner_size",
                          "qwen35.rope.dimension_count"}) {
    EXPECT_THAT(buildingGgufWith("qwen3_5", key, 35), failsWith(kInvalidInput, key));
  }
}

// Earlier converters wrote no list of layers, and llama-quantize drops an axis of one.
TEST(Qwen35, ReadsTheOtherFormsOfItsGguf) {
  const Case moe{"qwen3_5_moe"};
  Checkpoint checkpoint = moe.openGguf();
  checkpoint.gguf->erase("qwen35moe.attention.recurrent_layers");
  checkpoint.gguf->setUint32("qwen35moe.full_attention_interval", 2);
  for (int layer = 0; layer < 2; ++layer) {
    checkpoint.tensors.at(fmt::format("blk.{}.ffn_gate_inp_shexp.weight", layer)).shape = {96};
  }
  EXPECT_LT(errorAgainst(moe, checkpoint), kTolerance);
}

TEST(Qwen35, ReadsAMultimodalModelWithExperts) {
  const Case moe{"qwen3_5_moe"};
  Checkpoint checkpoint = moe.open();
  Json text = *checkpoint.config;
  text.erase("model_type");
  text["output_gate_type"] = "swish";  // as Qwen3.6 has it
  checkpoint.config = std::make_shared<const Json>(Json{{"model_type", "qwen3_5_moe"}, {"text_config", text}});
  EXPECT_LT(errorAgainst(moe, checkpoint), kTolerance);
}

TEST(Qwen35, KeepsItsDecaysExactWhenQuantized) {
  const Program program = buildModel(Case{"qwen3_5_moe"}.open(), Precision::kQ4).program;
  const auto typeOf = [&](std::string_view projection) {
    const std::string name = fmt::format("model.layers.0.linear_attn.{}.weight", projection);
    const auto named = [&](const Weight& weight) { return weight.source.tensor().name == name; };
    return program.weights.at(std::ranges::find_if(program.weights, named) - program.weights.begin()).type;
  };
  EXPECT_EQ(typeOf("in_proj_qkv"), DType::kQ40);
  EXPECT_EQ(typeOf("in_proj_a"), DType::kBf16);
}

}  // namespace
}  // namespace reprise::testing
