#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <string>

#include "models/model_fixture.h"
#include "models/omni/talker.h"
#include "models/speech/whisper.h"
#include "support/expect_error.h"

namespace reprise::testing {
namespace {

using ::testing::ElementsAre;
using enum ErrorKind;

ModelFacts factsOf(const Checkpoint& checkpoint) { return buildModel(checkpoint, Precision::kStored).facts; }

Checkpoint llama() { return Case{"llama"}.open(); }
Checkpoint llamaGguf() { return Case{"llama", "llama3_biases"}.openGguf(); }

TEST(Facts, DescribeTheModel) {
  const ModelFacts facts = factsOf(Case{"qwen3"}.open());
  EXPECT_EQ(facts.family, "Qwen3");
  EXPECT_EQ(facts.layers, 2);
  EXPECT_EQ(facts.vocabularySize, 311);
  EXPECT_EQ(facts.context, 2048);
  EXPECT_FALSE(facts.contextIsHardLimit);
}

TEST(Facts, LearnedPositionsMakeTheContextAHardLimit) {
  for (const Checkpoint& checkpoint : {Case{"gpt2"}.open(), Case{"gpt2"}.openGguf()}) {
    EXPECT_EQ(factsOf(checkpoint).context, 1024);
    EXPECT_TRUE(factsOf(checkpoint).contextIsHardLimit);
  }
}

TEST(Facts, ListTheStoredTypesByTheirShare) {
  const std::vector<StoredType> types = factsOf(Case{"qwen3", "linear"}.openGguf()).storedTypes;
  ASSERT_EQ(types.size(), 2);
  EXPECT_EQ(types[0].type, DType::kF16);
  EXPECT_EQ(types[1].type, DType::kF32);
  EXPECT_EQ(types[1].parameters, 5 * 96 + 4 * 48);  // the norms
}

TEST(EndTokens, AreANumberOrAListInEitherFile) {
  const auto endTokens = [](std::string_view config, std::string_view generation) {
    return factsOf(withGenerationConfig(withConfig(llama(), config), generation)).endTokens;
  };
  EXPECT_THAT(endTokens(R"({"eos_token_id": 7})", "{}"), ElementsAre(7));
  EXPECT_THAT(endTokens(R"({"eos_token_id": [9, 7]})", R"({"eos_token_id": 8})"), ElementsAre(7, 8, 9));
  EXPECT_THAT(endTokens(R"({"eos_token_id": null})", R"({"eos_token_id": [5, 5, -1, 300]})"), ElementsAre(5));
}

TEST(EndTokens, ComeFromAGgufsKeys) {
  Checkpoint checkpoint = llamaGguf();
  checkpoint.gguf->setUint32("tokenizer.ggml.eot_token_id", 40);
  EXPECT_THAT(factsOf(checkpoint).endTokens, ElementsAre(2, 40));
}

TEST(SamplingDefaults, ComeFromTheGenerationConfigOrTheGguf) {
  for (const Checkpoint& checkpoint : {Case{"qwen3"}.open(), Case{"qwen3", "linear"}.openGguf()}) {
    const SamplingDefaults sampling = factsOf(checkpoint).sampling;
    EXPECT_EQ(sampling.temperature, 0.6F);
    EXPECT_EQ(sampling.topK, 20);
    EXPECT_EQ(sampling.topP, 0.95F);
    EXPECT_EQ(sampling.minP, std::nullopt);
  }
}

TEST(SamplingDefaults, AreGreedyWhereSamplingIsOff) {
  const Checkpoint checkpoint = withGenerationConfig(llama(), R"({"do_sample": false, "temperature": 0.7})");
  EXPECT_EQ(factsOf(checkpoint).sampling.temperature, 0.0F);
}

TEST(SamplingDefaults, LeaveOutWhatIsOutOfRange) {
  const SamplingDefaults sampling =
      factsOf(withGenerationConfig(llama(), R"({"temperature": NaN, "top_p": 7, "top_k": -1, "min_p": 0.25})"))
          .sampling;
  EXPECT_EQ(sampling.temperature, std::nullopt);
  EXPECT_EQ(sampling.topP, std::nullopt);
  EXPECT_EQ(sampling.topK, 0);
  EXPECT_EQ(sampling.minP, 0.25F);
}

TEST(Config, IgnoresWhatDoesNotChangeTheMaths) {
  const Checkpoint checkpoint = withConfig(llama(), R"({"time_step_limit": [0, Infinity], "initializer_range": NaN,
      "rope_scaling": null, "head_dim": null, "hidden_size": 96.0, "sliding_window": 3, "partial_rotary_factor": 1})");
  EXPECT_LT(errorAgainst({"llama"}, checkpoint), kTolerance);
}

TEST(Config, TakesTheOlderRopeKeysBeforeTheNewer) {
  const Case linear{"llama", "linear"};
  EXPECT_LT(errorAgainst(linear, withConfig(linear.open(), R"({"rope_parameters": {"rope_theta": 9}})")), kTolerance);
}

TEST(Config, MistralsWindowIsOffWhenNullAnd4096WhenAbsent) {
  const auto window = [](const Checkpoint& checkpoint) {
    return buildModel(checkpoint, Precision::kStored).program.states.front().reach.window;
  };
  const Checkpoint mistral = Case{"llama", "mistral"}.open();
  EXPECT_EQ(window(withConfig(mistral, R"({"sliding_window": null})")), 0);
  EXPECT_EQ(window(withoutKey(mistral, "sliding_window")), 4096);
}

struct Refusal {
  std::string family;
  std::string changes;
  std::string cause;
  std::string detail;
};

void expectRefused(ErrorKind kind, const std::vector<Refusal>& refusals) {
  for (const auto& [family, changes, cause, detail] : refusals) {
    EXPECT_THAT(buildingWith(family, changes), failsWith(kind, cause, detail)) << changes;
  }
}

TEST(Config, NamesWhatIsUnsupportedAndListsWhatWorks) {
  expectRefused(
      kUnsupported,
      {{"llama", R"({"model_type": "bert"})", "config.json is bert", "llama, mistral, qwen2, qwen3, qwen3_moe, gpt2"},
       {"llama", R"({"model_type": null})", "model_type", "missing"},
       {"llama", R"({"model_type": "a\u001b[2J"})", "is a\\", "What works"},
       {"llama", R"({"text_config": {"model_type": "t5"}})", "text_config.model_type", "t5"},
       {"llama", R"({"rope_scaling": {"type": "dynamic", "factor": 2}})", "dynamic", "linear, llama3, yarn"},
       {"qwen3", R"({"rope_parameters": {"rope_type": "longrope"}})", "rope_parameters.rope_type", "longrope"},
       {"qwen3", R"({"rope_parameters": {"full_attention": {}}})", "full_attention", "the same rope"},
       {"llama", R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor", "0.5"},
       {"llama", R"({"hidden_act": "mish"})", "mish", "silu"},
       {"gpt2", R"({"activation_function": "gelu"})", "activation_function", "gelu_new"},
       {"qwen2", R"({"layer_types": ["full_attention", "linear_attention"]})", "linear_attention", "sliding_attention"},
       {"qwen2", R"({"is_causal": false})", "is_causal", "causal attention"},
       {"qwen2", R"({"per_layer_config": {"1": {}}})", "per_layer_config", "every layer"}});
}

TEST(Config, RefusesAbsurdValuesByName) {
  expectRefused(
      kInvalidInput,
      {{"llama", R"({"num_hidden_layers": 2000000000})", "num_hidden_layers", "1 to 4,096"},
       {"llama", R"({"hidden_size": -96})", "hidden_size", "is -96"},
       {"llama", R"({"num_attention_heads": 0})", "num_attention_heads", "is 0"},
       {"llama", R"({"vocab_size": 18446744073709551615})", "vocab_size", "whole number"},
       {"llama", R"({"head_dim": Infinity})", "head_dim", "whole number"},
       {"llama", R"({"intermediate_size": "160"})", "intermediate_size", "whole number"},
       {"llama", R"({"rms_norm_eps": NaN})", "rms_norm_eps", "finite"},
       {"llama", R"({"rope_theta": 0})", "rope_theta", "above 0"},
       {"llama", R"({"rope_scaling": "yarn"})", "rope_scaling", "an object"},
       {"llama", R"({"rope_scaling": {"rope_type": "llama3", "factor": 8}})", "low_freq_factor", "missing"},
       {"llama", R"({"rope_theta": 1e-30, "rope_scaling": {"type": "linear", "factor": 1e-30}})", "rope", "not finite"},
       {"llama", R"({"attention_bias": "no"})", "attention_bias", "true or false"},
       {"llama", R"({"eos_token_id": [[2]]})", "eos_token_id", "list"},
       {"gpt2", R"({"n_layer": -1})", "n_layer", "is -1"},
       {"qwen3_moe", R"({"num_experts": 1000000})", "num_experts", "1,000,000"},
       {"qwen3_moe", R"({"decoder_sparse_step": 0})", "decoder_sparse_step", "is 0"},
       {"qwen2", R"({"use_sliding_window": true, "sliding_window": -4})", "sliding_window", "is -4"}});
}

TEST(Config, RefusesSettingsThatContradictEachOther) {
  expectRefused(kInvalidInput, {{"llama", R"({"num_key_value_heads": 3})", "4 query heads", "3 key-value heads"},
                                {"llama", R"({"head_dim": 25})", "pairs", "25"},
                                {"llama", R"({"hidden_size": 2})", "a head has 0 channels", "llama"},
                                {"qwen3_moe", R"({"num_experts_per_tok": 6})", "6 of 5 experts", "qwen3_moe"},
                                {"qwen2", R"({"use_sliding_window": true, "layer_types": ["full_attention"]})",
                                 "layer_types", "2 layers"}});
}

TEST(Config, RefusesATableOfMoreEntriesThanThereCanBeLayers) {
  std::string table = R"({"per_layer_config": {"0": {})";
  for (int layer = 1; layer <= 4096; ++layer) table += ", \"" + std::to_string(layer) + "\": {}";
  EXPECT_THAT(buildingWith("gemma4", table + "}}"), failsWith(kCapacity, "per_layer_config", "4,097 entries"));
}

TEST(Config, RefusesAWhisperWhoseHeadsAreTooWide) {
  const Checkpoint whisper = withConfig(openCheckpoint(REPRISE_FIXTURES "/speech/whisper"), R"({"d_model": 60000})");
  EXPECT_THAT([&] { buildWhisper(whisper, Precision::kStored); }, failsWith(kInvalidInput, "a head has 20000"));
}

TEST(Config, RefusesACodePredictorOfAnotherWidthThanItsTalker) {
  const Checkpoint omni = openCheckpoint(REPRISE_FIXTURES "/omni/tiny");
  Json changes = *omni.config;
  changes["talker_config"]["code_predictor_config"]["hidden_size"] = 64;
  EXPECT_THAT([&] { buildTalker(withConfig(omni, changes.dump()), Precision::kStored); },
              failsWith(kUnsupported, "code_predictor_config.hidden_size", "own, 32"));
}

TEST(Tensors, AreNamedWhereTheyDoNotFitTheConfig) {
  expectRefused(kInvalidInput,
                {{"llama", R"({"intermediate_size": 161})", "model.layers.0.mlp.gate_proj.weight", "[161, 96]"},
                 {"llama", R"({"vocab_size": 4000000})", "model.embed_tokens.weight", "[300, 96]"},
                 {"llama", R"({"num_key_value_heads": null})", "k_proj.weight", "[96, 96]"},
                 {"llama", R"({"num_hidden_layers": 3})", "no tensor", "layers.2.input_layernorm.weight"},
                 {"qwen3", R"({"tie_word_embeddings": false})", "no tensor", "lm_head.weight"},
                 {"qwen3", R"({"head_dim": null})", "q_proj.weight", "[512, 96]"},
                 {"qwen3_moe", R"({"moe_intermediate_size": 64})", "experts.0.gate_proj.weight", "[64, 96]"},
                 {"gpt2", R"({"n_inner": null})", "transformer.h.0.mlp.c_fc.weight", "[96, 384]"},
                 {"gpt2", R"({"n_positions": 2048})", "transformer.wpe.weight", "[2048, 96]"}});
}

TEST(Tensors, ABiasThatTheFamilyNeedsMustBeThere) {
  Checkpoint checkpoint = Case{"qwen2"}.open();
  checkpoint.tensors.erase("model.layers.1.self_attn.k_proj.bias");
  EXPECT_THAT(buildingModel(checkpoint), failsWith(kInvalidInput, "layers.1.self_attn.k_proj.bias"));
}

TEST(Gguf, RefusesWhatItWouldComputeWrongly) {
  const auto with = [](auto set, std::string_view key, auto value) {
    Checkpoint checkpoint = llamaGguf();
    (*checkpoint.gguf.*set)(key, value);
    return buildingModel(checkpoint);
  };
  EXPECT_THAT(with(&GgufMetadata::setString, "general.architecture", "bert"),
              failsWith(kUnsupported, "bert", "llama, qwen2, qwen3, qwen3moe, gpt2"));
  EXPECT_THAT(with(&GgufMetadata::setString, "llama.rope.scaling.type", "longrope"),
              failsWith(kUnsupported, "longrope"));
  EXPECT_THAT(with(&GgufMetadata::setBool, "llama.attention.causal", false), failsWith(kUnsupported, "causal"));
  EXPECT_THAT(with(&GgufMetadata::setUint32, "prism.hadamard.version", 1U), failsWith(kUnsupported, "hadamard"));
  for (const char* key : {"llama.expert_count", "llama.rope.dimension_count", "llama.attention.value_length"}) {
    EXPECT_THAT(with(&GgufMetadata::setUint32, key, 8U), failsWith(kUnsupported, key, "is 8"));
  }
  EXPECT_THAT(with(&GgufMetadata::setUint32, "llama.block_count", 4'000'000'000U),
              failsWith(kInvalidInput, "llama.block_count", "4,000,000,000"));
  EXPECT_THAT(with(&GgufMetadata::setUint32, "llama.feed_forward_length", 128U),
              failsWith(kInvalidInput, "blk.0.ffn_gate.weight", "[128, 96]"));
}

TEST(Gguf, NamesAMissingKey) {
  Checkpoint checkpoint = llamaGguf();
  checkpoint.gguf->erase("llama.embedding_length");
  EXPECT_THAT(buildingModel(checkpoint), failsWith(kInvalidInput, "llama.embedding_length", "missing"));
}

TEST(Gguf, RefusesTensorsThatItWouldMisread) {
  const auto with = [](const std::string& name, int64_t size, DType type) {
    TensorStore store;
    Checkpoint checkpoint = llamaGguf();
    store.put(checkpoint, name, {size}, std::vector<float>(size, 1), type);
    factsOf(checkpoint);
  };
  EXPECT_THAT([&] { with("rope_freqs.weight", 5, DType::kF32); }, failsWith(kInvalidInput, "rope_freqs", "12 numbers"));
  EXPECT_THAT([&] { with("blk.1.ffn_up.scale", 1, DType::kF32); }, failsWith(kUnsupported, "blk.1.ffn_up.scale"));
  EXPECT_THAT([&] { with("blk.0.attn_q.bias", 96, DType::kQ80); }, failsWith(kUnsupported, "attn_q.bias", "Q8_0"));
}

TEST(Gguf, FollowsYarnsOptionalKeys) {
  Checkpoint checkpoint = llamaGguf();
  std::erase_if(checkpoint.tensors,
                [](const auto& entry) { return entry.first.ends_with(".bias") || entry.first.starts_with("rope"); });
  GgufMetadata& metadata = *checkpoint.gguf;
  metadata.setString("llama.rope.scaling.type", "yarn");
  metadata.setFloat("llama.rope.scaling.factor", 4);
  metadata.setUint32("llama.rope.scaling.original_context_length", 256);
  metadata.setFloat("llama.rope.scaling.yarn_attn_factor", 0.8F);
  EXPECT_LT(errorAgainst({"llama", "yarn_attention_factor"}, checkpoint), kTolerance);

  metadata.erase("llama.rope.scaling.yarn_attn_factor");
  metadata.setFloat("llama.rope.scaling.yarn_beta_fast", 8);
  metadata.setFloat("llama.rope.scaling.yarn_beta_slow", 2);
  metadata.setBool("llama.rope.scaling.yarn_truncate", false);
  EXPECT_LT(errorAgainst({"llama", "yarn_betas"}, checkpoint), kTolerance);
}

}  // namespace
}  // namespace reprise::testing
