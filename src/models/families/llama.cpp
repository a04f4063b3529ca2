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
  auto [q, k, v] = b.qkv(b.rmsNorm(x, layer["input_layernorm"]), layer["self_attn"]);
  q = b.rope(q);
  k = b.rope(k);
  x = x + b.attentionOutput(b.attention(q, k, v, config), layer["self_attn.o_proj"]);
  return x + b.gatedMlp(b.rmsNorm(x, layer["post_attention_layernorm"]), layer["mlp"]);
}

constexpr GgufConventions kConventions = {
    .exports = true, .adjacentPairs = true, .outputBias = true, .ropeDivisors = true};

}  // namespace

Value writeLlama(ModelBuilder& b, const Weights& model) { return b.decoder(model, llamaLayer); }

const Family kLlama = {"Llama", {"llama"}, "llama", configureLlama, writeLlama, kConventions};
const Family kMistral = {"Mistral", {"mistral"}, "llama", configureMistral, writeLlama, kConventions};

}  // namespace reprise
