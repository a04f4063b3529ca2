// Granite 4: Llama's layers with a Mamba-2 mixer in place of most attention, and mostly without positions. Experts may
// stand beside each feed-forward layer. Fixed multipliers scale the embeddings, scores, residual branches and logits.

#include <algorithm>
#include <array>

#include "models/families/mamba2_mixer.h"

namespace reprise {
namespace {

struct GraniteConfig {
  std::vector<bool> attends;  // by layer
  Mamba2Config mamba;
  float embeddingScale = 1;
  float residualScale = 1;
  float logitScale = 1;
};

std::vector<bool> readAttends(const Settings& settings, size_t layers) {
  const std::string_view key = settings.has("layers_block_type") ? "layers_block_type" : "layer_types";
  std::vector<bool> attends;
  for (const std::string& type :
       readLayerTypes(settings, key, layers, {"mamba", "linear_attention", "attention", "full_attention"})) {
    attends.push_back(type == "attention" || type == "full_attention");
  }
  attends.resize(layers);
  return attends;
}

Config configureGranite(const Settings& settings) {
  const auto multiplier = [&](std::string_view key) { return static_cast<float>(settings.positive(key).value_or(1)); };
  Config config = readDecoderSizes(settings, {.vocabulary = 32000, .context = 2048, .hidden = 11008});
  config.activation = readActivation(settings, "hidden_act", Activation::kSilu);
  config.qkvBias = config.outputBias = settings.flag("attention_bias").value_or(false);
  const float scoreScale = multiplier("attention_multiplier");
  for (LayerConfig& layer : config.layers) layer.scoreScale = scoreScale;
  const std::string positions = settings.text("position_embedding_type").value_or("nope");
  if (positions == "rope") {
    config.rope = readRopeSettings(settings, config.context);
  } else if (positions != "nope") {
    refuseSetting(settings.describe("position_embedding_type"), positions, "nope, rope");
  }
  if (settings.integer("num_local_experts") != 0) {
    config.experts = {.count = settings.size("num_local_experts", kMaxCount).value_or(8),
                      .chosen = settings.size("num_experts_per_tok", kMaxCount).value_or(2),
                      .hidden = config.hidden,
                      .renormalize = true};
  }
  config.hidden = settings.size("shared_intermediate_size", kMaxChannels).value_or(1024);
  const int expansion = settings.size("mamba_expand", kMaxChannels / config.width).value_or(2);
  const Mamba2Keys keys = {.heads = "mamba_n_heads",
                           .groups = {"mamba_n_groups"},
                           .state = "mamba_d_state",
                           .taps = {"mamba_d_conv"},
                           .projectionBias = "mamba_proj_bias",
                           .convBias = {"mamba_conv_bias"},
                           .inner = expansion * config.width,
                           .defaultGroups = 1,
                           .defaultState = 256};
  config.own = GraniteConfig{readAttends(settings, config.layers.size()), readMamba2(settings, keys),
                             multiplier("embedding_multiplier"), multiplier("residual_multiplier"),
                             1 / multiplier("logits_scaling")};
  return config;
}

Config configureGraniteGguf(const GgufKeys& keys) {
  const auto multiplier = [&](std::string_view key, float unset = 1) {
    return keys.number(key).value_or(0) == 0 ? unset : static_cast<float>(keys.positive(key));
  };
  Config config = readGgufSizes(keys);
  for (LayerConfig& layer : config.layers) layer.scoreScale = multiplier("attention.scale", layer.scoreScale);
  // llama.cpp has made this key the switch for rope.
  if (config.kvHeads > 0 && keys.flag("rope.scaling.finetuned") != false) {
    config.rope = readGgufRope(keys, config.headDim, config.context);
  }
  if (const int count = keys.count("expert_count", kMaxCount); count > 0) {
    keys.allowOnly("expert_weights_scale", 1);
    config.experts = {count, keys.size("expert_used_count", kMaxCount), config.hidden, true};
  }
  config.hidden = keys.size("expert_shared_feed_forward_length", kMaxChannels, config.hidden);
  const std::vector<int> kvHeads =
      keys.perLayer("attention.head_count_kv", config.layers.size(), kMaxCount, config.heads);
  config.heads = config.kvHeads > 0 ? keys.size("attention.head_count", kMaxCount) : 0;
  const bool hasMamba = std::ranges::find(kvHeads, 0) != kvHeads.end();
  config.own = GraniteConfig{{kvHeads.begin(), kvHeads.end()},
                             hasMamba ? readGgufMamba2(keys) : Mamba2Config(),
                             multiplier("embedding_scale"),
                             multiplier("residual_scale"),
                             1 / multiplier("logit_scale")};
  return config;
}

// Safetensors stack the experts, each with its gate above its up projection. A GGUF has them as Llama's descendants do.
Value experts(ModelBuilder& b, const Weights& layer, Value x) {
  if (layer.inGguf()) return b.experts(x, layer["mlp"]);
  const auto [count, chosen, hidden, renormalize] = b.config().experts;
  const Weights moe = layer["block_sparse_moe"];
  const Matrix in = moe["input_linear"].matrix(".weight", {count, 2 * int64_t{hidden}, x.width}, WeightRole::kMatrix);
  const Matrix out = moe["output_linear"].matrix(".weight", {count, x.width, hidden}, WeightRole::kMatrix);
  std::vector<ExpertWeights> weights;
  weights.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    weights.push_back({in.sliceRows(2 * i * hidden, hidden), in.sliceRows((2 * i + 1) * hidden, hidden),
                       out.sliceRows(i * x.width, x.width)});
  }
  const Value router = b.router(x, moe["router.layer"]);
  return b.ops().experts(x, router, weights, chosen, renormalize, b.config().activation);
}

Value sharedMlp(ModelBuilder& b, const Weights& layer, Value x) {
  const Config& config = b.config();
  if (layer.inGguf()) return b.gatedMlp(x, layer[config.experts.count > 0 ? "shared_mlp" : "mlp"]);
  const Matrix in = layer["shared_mlp.input_linear"].matrix(2 * int64_t{config.hidden}, x.width);
  const Value h = b.ops().gatedLinear(x, {in.sliceRows(0, config.hidden)}, {in.sliceRows(config.hidden, config.hidden)},
                                      config.activation);
  return b.linear(h, layer["shared_mlp.output_linear"], x.width);
}

Value graniteLayer(ModelBuilder& b, const LayerConfig& config, const Weights& layer, Value x) {
  const auto& granite = b.config().ownAs<GraniteConfig>();
  Value h = b.rmsNorm(x, layer["input_layernorm"]);
  h = granite.attends[layer.layer()] ? llamaAttention(b, config, layer["self_attn"], h)
                                     : mamba2Mixer(b, granite.mamba, layer["mamba"], h);
  x = x + h * granite.residualScale;
  h = b.rmsNorm(x, layer["post_attention_layernorm"]);
  if (b.config().experts.count == 0) return x + sharedMlp(b, layer, h) * granite.residualScale;
  const Value routed = experts(b, layer, h);
  return x + (routed + sharedMlp(b, layer, h)) * granite.residualScale;
}

Value writeGranite(ModelBuilder& b, const Weights& model) {
  const auto& granite = b.config().ownAs<GraniteConfig>();
  const Value x =
      b.layers(b.embedTokens(model["embed_tokens"]) * granite.embeddingScale, model["layers"], graniteLayer);
  return b.logits(b.rmsNorm(x, model["norm"]), model["lm_head"]) * granite.logitScale;
}

constexpr auto kNames = std::to_array<TensorName>({
    {"layers.#.mamba.in_proj", "blk.#.ssm_in"},
    {"layers.#.mamba.conv1d", "blk.#.ssm_conv1d"},
    {"layers.#.mamba.dt_bias", "blk.#.ssm_dt.bias"},
    {"layers.#.mamba.A_log", "blk.#.ssm_a"},
    {"layers.#.mamba.D", "blk.#.ssm_d"},
    {"layers.#.mamba.norm", "blk.#.ssm_norm"},
    {"layers.#.mamba.out_proj", "blk.#.ssm_out"},
    {"layers.#.shared_mlp.gate_proj", "blk.#.ffn_gate_shexp"},
    {"layers.#.shared_mlp.up_proj", "blk.#.ffn_up_shexp"},
    {"layers.#.shared_mlp.down_proj", "blk.#.ffn_down_shexp"},
});

}  // namespace

const Family kGraniteHybrid = {"Granite 4",  {"granitemoehybrid"},    "granitehybrid",      configureGranite,
                               writeGranite, {.adjacentPairs = true}, configureGraniteGguf, kNames};
// The architecture that llama.cpp's converter gives a dense Granite with attention in every layer.
const Family kGraniteAttention = {
    "Granite", {}, "granite", configureGranite, writeGranite, {.adjacentPairs = true}, configureGraniteGguf, kNames};

}  // namespace reprise
