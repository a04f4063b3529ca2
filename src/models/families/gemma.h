#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "models/family.h"

namespace reprise {

// What the layers of one type, sliding or full, have in common.
struct GemmaAttention {
  int kvHeads = 0;
  int headDim = 0;
  RopeSettings rope;
  bool keysAreValues = false;  // one projection gives both
};

// The settings of Gemma 3 and 4 beside Config.
struct GemmaConfig {
  GemmaAttention sliding;
  GemmaAttention full;
  float softCap = 0;  // on the logits; 0 for none

  // Only Gemma 4 has the rest.
  std::vector<int> hidden;  // inside each layer's feed-forward block
  int sharingLayers = 0;    // the last ones, which read the keys and values of the last earlier layer of their type
  int layerInputWidth = 0;  // of a token's embedding for each layer; 0 for none

  const GemmaAttention& of(const LayerConfig& layer) const { return layer.window > 0 ? sliding : full; }
};

inline constexpr int kGemmaPeriod = 6;  // five sliding layers, then a full one
inline constexpr std::string_view kGemmaPatternKey = "attention.sliding_window_pattern";
inline constexpr GgufConventions kGemmaConventions = {
    .exports = true, .fusedExperts = true, .activation = Activation::kGeluTanh};

// Gives `window` to the sliding layers: those that layer_types marks, or else all but the last of every `period`.
void readGemmaWindows(const Settings& settings, int window, int period, Config& config);

// The sizes, the activation and the biases, and from a GGUF the windows too.
Config readGemmaSizes(const Settings& settings, const DecoderDefaults& defaults);
Config readGemmaSizes(const GgufKeys& keys);

// The soft cap, and both types of attention at the sizes in `config`, with their ropes.
GemmaConfig readGemmaConfig(const Settings& settings, const Config& config);
GemmaConfig readGemmaConfig(const GgufKeys& keys, const Config& config);

// No key of a GGUF holds query_pre_attn_scalar.
float impliedGemma3Scale(const Config& config);

std::vector<float> writeGemma3Keys(const Config& config, GgufMetadata& metadata);
std::vector<float> writeGemma4Keys(const Config& config, GgufMetadata& metadata);

Config configureGemma4(const Settings& settings);
Config configureGemma4Gguf(const GgufKeys& keys);

Value gemmaEmbeddings(ModelBuilder& b, const Weights& model);
Value gemmaLogits(ModelBuilder& b, const Weights& model, Value x);

inline constexpr auto kGemmaTensors = std::to_array<TensorName>({
    {"layers.#.post_attention_layernorm", "blk.#.post_attention_norm"},
    {"layers.#.pre_feedforward_layernorm", "blk.#.ffn_norm"},
    {"layers.#.post_feedforward_layernorm", "blk.#.post_ffw_norm"},
    // Gemma 4
    {"embed_tokens_per_layer", "per_layer_token_embd"},
    {"per_layer_model_projection", "per_layer_model_proj"},
    {"per_layer_projection_norm", "per_layer_proj_norm"},
    {"layers.#.per_layer_input_gate", "blk.#.inp_gate"},
    {"layers.#.per_layer_projection", "blk.#.proj"},
    {"layers.#.post_per_layer_input_norm", "blk.#.post_norm"},
    {"layers.#.layer_scalar", "blk.#.layer_output_scale.weight"},
    {"layers.#.post_feedforward_layernorm_1", "blk.#.post_ffw_norm_1"},
    {"layers.#.pre_feedforward_layernorm_2", "blk.#.pre_ffw_norm_2"},
    {"layers.#.post_feedforward_layernorm_2", "blk.#.post_ffw_norm_2"},
    {"layers.#.router.proj", "blk.#.ffn_gate_inp"},
    {"layers.#.router.scale", "blk.#.ffn_gate_inp.scale"},
    {"layers.#.router.per_expert_scale", "blk.#.ffn_down_exps.scale"},
    {"layers.#.experts.gate_up_proj", "blk.#.ffn_gate_up_exps"},
    {"layers.#.experts.gate_proj", "blk.#.ffn_gate_exps"},
    {"layers.#.experts.up_proj", "blk.#.ffn_up_exps"},
    {"layers.#.experts.down_proj", "blk.#.ffn_down_exps"},
});

}  // namespace reprise
