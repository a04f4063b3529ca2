#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "models/model_fixture.h"
#include "support/expect_error.h"

namespace reprise::testing {
namespace {

using enum ErrorKind;

TEST(Gemma, RunsOnTextFromACheckpointWithAVisionTower) {
  for (const auto& [family, prefix] :
       {std::pair("gemma3", "language_model.model."), std::pair("gemma4", "model.language_model.")}) {
    Checkpoint checkpoint = renamed(withoutKey(Case{family}.open(), "model_type"), "model.", prefix);
    checkpoint.config = std::make_shared<const Json>(
        Json{{"model_type", family}, {"vision_config", {{"hidden_size", 7}}}, {"text_config", *checkpoint.config}});
    EXPECT_LT(errorAgainst({family}, checkpoint), kTolerance) << family;
  }
}

TEST(Gemma, KeepsNoStateForLayersThatShare) {
  std::vector<std::pair<int, int>> windowsAndHeadSizes;
  for (const AttentionState& state : programOf(Case{"gemma4"}.open()).states) {
    windowsAndHeadSizes.emplace_back(state.reach.window, state.headDim);
  }
  EXPECT_EQ(windowsAndHeadSizes, (std::vector<std::pair<int, int>>{{11, 12}, {11, 12}, {0, 24}}));
}

TEST(Gemma, NamesWhatIsUnsupported) {
  EXPECT_THAT(buildingWith("gemma3", R"({"use_bidirectional_attention": true})"),
              failsWith(kUnsupported, "bidirectional"));
  EXPECT_THAT(buildingWith("gemma4", R"({"use_bidirectional_attention": "all"})"),
              failsWith(kUnsupported, "bidirectional"));
  EXPECT_THAT(buildingWith("gemma3", R"({"attn_logit_softcapping": 50})"), failsWith(kUnsupported, "attn_logit_soft"));
  EXPECT_THAT(buildingWith("gemma4", R"({"per_layer_config": {"2": {"skip": ["mlp"]}}})"),
              failsWith(kUnsupported, "skip"));
  EXPECT_THAT(buildingWith("gemma4", R"({"rope_parameters": {"full_attention": {"partial_rotary_factor": 0.5}}})"),
              failsWith(kUnsupported, "partial_rotary_factor", "proportional"));
}

TEST(Gemma, RefusesSettingsThatDoNotFit) {
  EXPECT_THAT(buildingWith("gemma3", R"({"sliding_window_pattern": 0})"), failsWith(kInvalidInput, "pattern", "is 0"));
  EXPECT_THAT(buildingWith("gemma4", R"({"num_kv_shared_layers": 3})"),
              failsWith(kInvalidInput, "shared", "no earlier"));
  EXPECT_THAT(buildingWith("gemma4", R"({"num_kv_shared_layers": 6})"), failsWith(kInvalidInput, "shared", "is 6"));
  EXPECT_THAT(buildingWith("gemma4", R"({"global_head_dim": 25})"), failsWith(kInvalidInput, "pairs", "25"));
  EXPECT_THAT(buildingWith("gemma4", R"({"enable_moe_block": true})"),
              failsWith(kInvalidInput, "num_experts", "missing"));
  EXPECT_THAT(buildingWith("gemma4_moe", R"({"num_global_key_value_heads": 3})"),
              failsWith(kInvalidInput, "3 key-value"));
}

TEST(Gemma, NamesAGgufListOfTheWrongLength) {
  Checkpoint checkpoint = Case{"gemma4"}.openGguf();
  checkpoint.gguf->setInt32s("gemma4.feed_forward_length", std::array{32, 32});
  EXPECT_THAT(buildingModel(checkpoint), failsWith(kInvalidInput, "feed_forward_length", "2 entries for 5 layers"));
}

}  // namespace
}  // namespace reprise::testing
