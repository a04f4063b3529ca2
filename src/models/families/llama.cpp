// Llama: pre-norm layers of grouped-query attention with rotary positions, and a gated feed-forward layer.
// SmolLM2 is Llama under its own name, and Mistral is Llama with a sliding window.

#include "models/family.h"

namespace reprise {
namespace {

Config configureLlama(const Settings& settings) {
  Config config = readDecoderConfig(settings, {.vocabulary = 32000, .context = 2048, .hidden = 11008});
  config.qkvBias = config.outputBias = settings.flag("attention_bias").value_or(false);
  config.mlpBias = settings.flag("mlp_bias").value_or(false);
  return config;
}

Config configureMistral(const Settings& settings) {
  Config config = readDecoderConfig(settings, {.vocabulary = 32000, .context = 131072, .hidden = 14336, .kvHeads = 8});
  readWindows(settings, 0, config);
  return config;
}

Value llamaLayer(ModelBuilder& b, const LayerConfig& config, const Weights& layer, Value x) {
  x = x + llamaAttention(b, config, layer["self_attn"], b.rmsNorm(x, layer["input_layernorm"]));
  return x + b.gatedMlp(b.rmsNorm(x, layer["post_attention_layernorm"]), layer["mlp"]);
}

constexpr GgufConventions kConventions = {
    .exports = true, .adjacentPairs = true, .outputBias = true, .ropeDivisors = true};

}  // namespace

Value llamaAttention(ModelBuilder& b, const LayerConfig& config, const Weights& attention, Value x) {
  auto [q, k, v] = b.qkv(x, attention);
  if (b.config().rope) {
    q = b.rope(q);
    k = b.rope(k);
  }
  return b.attentionOutput(b.attention(q, k, v, config), attention["o_proj"]);
}

Value writeLlama(ModelBuilder& b, const Weights& model) { return b.decoder(model, llamaLayer); }

const Family kLlama = {"Llama", {"llama"}, "llama", configureLlama, writeLlama, kConventions};
const Family kMistral = {"Mistral", {"mistral"}, "llama", configureMistral, writeLlama, kConventions};

}  // namespace reprise
