// GPT-2: learned positions, layer norms, biases throughout, and an ungated feed-forward layer.

#include "models/family.h"

namespace reprise {
namespace {

Config configureGpt2(const Settings& settings) {
  // transformers also takes the names that its other families use.
  const auto size = [&](std::string_view key, std::string_view alias, int max) {
    return settings.size(settings.has(alias) ? alias : key, max);
  };
  Config config;
  config.vocabulary = settings.size("vocab_size", kMaxChannels).value_or(50257);
  config.context = size("n_positions", "max_position_embeddings", kMaxContext).value_or(1024);
  config.width = size("n_embd", "hidden_size", kMaxChannels).value_or(768);
  config.hidden = settings.size("n_inner", kMaxChannels).value_or(4 * config.width);
  config.heads = config.kvHeads = size("n_head", "num_attention_heads", kMaxCount).value_or(12);
  config.headDim = config.width / config.heads;
  config.epsilon = static_cast<float>(settings.positive("layer_norm_epsilon").value_or(1e-5));
  config.activation = readActivation(settings, "activation_function", Activation::kGeluTanh);
  config.tiedEmbeddings = settings.flag("tie_word_embeddings").value_or(true);
  config.qkvBias = config.outputBias = config.mlpBias = true;
  config.layers = plainLayers(size("n_layer", "num_hidden_layers", kMaxCount).value_or(12), config.headDim);

  const bool scaled = settings.flag("scale_attn_weights").value_or(true);
  const bool scaledByLayer = settings.flag("scale_attn_by_inverse_layer_idx").value_or(false);
  for (size_t index = 0; index < config.layers.size(); ++index) {
    float& scale = config.layers[index].scoreScale;
    scale = (scaled ? scale : 1) / static_cast<float>(scaledByLayer ? index + 1 : 1);
  }
  return config;
}

Value gpt2Layer(ModelBuilder& b, const LayerConfig& config, const Weights& layer, Value x) {
  const auto [q, k, v] = b.fusedQkv(b.layerNorm(x, layer["ln_1"]), layer["attn.c_attn"]);
  x = x + b.attentionOutput(b.attention(q, k, v, config), layer["attn.c_proj"]);
  return x + b.mlp(b.layerNorm(x, layer["ln_2"]), layer["mlp.c_fc"], layer["mlp.c_proj"]);
}

Value writeGpt2(ModelBuilder& b, const Weights& model) {
  Value x = b.embedTokens(model["wte"]);
  x = x + b.embedPositions(model["wpe"]);
  x = b.layers(x, model["h"], gpt2Layer);
  return b.logits(b.layerNorm(x, model["ln_f"]), model["lm_head"]);
}

constexpr GgufConventions kConventions = {.exports = true,
                                          .layerNorm = true,
                                          .learnedPositions = true,
                                          .activation = Activation::kGeluTanh,
                                          .outputBias = true};

}  // namespace

const Family kGpt2 = {"GPT-2", {"gpt2"}, "gpt2", configureGpt2, writeGpt2, kConventions};

}  // namespace reprise
