// Qwen3 is Llama with each head's queries and keys normalised before rotation.

#include "models/family.h"

namespace reprise {
namespace {

Config configureQwen3(const Settings& settings) {
  Config config = readDecoderConfig(
      settings, {.vocabulary = 151936, .context = 32768, .hidden = 22016, .kvHeads = 32, .headDim = 128});
  config.qkvBias = config.outputBias = settings.flag("attention_bias").value_or(false);
  readQwenWindows(settings, config);
  return config;
}

}  // namespace

Value qwen3Layer(ModelBuilder& b, const LayerConfig& config, const Weights& layer, Value x) {
  x = x + qwen3Attention(b, config, layer["self_attn"], b.rmsNorm(x, layer["input_layernorm"]));
  return x + b.gatedMlp(b.rmsNorm(x, layer["post_attention_layernorm"]), layer["mlp"]);
}

Value writeQwen3(ModelBuilder& b, const Weights& model) { return b.decoder(model, qwen3Layer); }

Value qwen3Attention(ModelBuilder& b, const LayerConfig& config, const Weights& attention, Value x) {
  auto [q, k, v] = b.qkv(x, attention);
  q = b.rope(b.headNorm(q, attention["q_norm"]));
  k = b.rope(b.headNorm(k, attention["k_norm"]));
  return b.attentionOutput(b.attention(q, k, v, config), attention["o_proj"]);
}

const Family kQwen3 = {"Qwen3", {"qwen3"}, "qwen3", configureQwen3, writeQwen3, {.exports = true}};

}  // namespace reprise
