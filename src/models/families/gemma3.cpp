// Gemma 3 normalises both before and after each block, and normalises each head's queries and keys. Most layers see a
// sliding window, under a rope of their own.

#include <cmath>

#include "models/families/gemma.h"

namespace reprise {
namespace {

constexpr DecoderDefaults kDefaults = {.vocabulary = 262208,
                                       .context = 131072,
                                       .width = 2304,
                                       .hidden = 9216,
                                       .layers = 26,
                                       .heads = 8,
                                       .kvHeads = 4,
                                       .headDim = 256,
                                       .tiedEmbeddings = true};

float scaleOf(double scalar) { return static_cast<float>(1 / std::sqrt(scalar)); }

Config configureGemma3(const Settings& settings) {
  if (settings.flag("use_bidirectional_attention") == true) {
    refuseSetting(settings.describe("use_bidirectional_attention"), "true", "causal attention");
  }
  if (settings.has("attn_logit_softcapping")) refuseSetting(settings.describe("attn_logit_softcapping"), "set", "null");
  Config config = readGemmaSizes(settings, kDefaults);
  config.gainOffset = 1;
  readGemmaWindows(settings, 4096, settings.size("sliding_window_pattern", kMaxCount).value_or(kGemmaPeriod), config);
  const float scale = scaleOf(settings.positive("query_pre_attn_scalar").value_or(256));
  for (LayerConfig& layer : config.layers) layer.scoreScale = scale;
  config.own = readGemmaConfig(settings, config);
  return config;
}

Config configureGemma3Gguf(const GgufKeys& keys) {
  Config config = readGemmaSizes(keys);
  for (LayerConfig& layer : config.layers) layer.scoreScale = impliedGemma3Scale(config);
  config.own = readGemmaConfig(keys, config);
  return config;
}

Value gemma3Attention(ModelBuilder& b, const LayerConfig& config, const Weights& attention, Value x) {
  const GemmaAttention& type = b.config().ownAs<GemmaConfig>().of(config);
  const Rope rope = makeRope(type.rope, type.headDim);
  auto [q, k, v] = b.qkv(x, attention);
  q = b.rope(b.headNorm(q, attention["q_norm"]), rope);
  k = b.rope(b.headNorm(k, attention["k_norm"]), rope);
  return b.attentionOutput(b.attention(q, k, v, config), attention["o_proj"]);
}

Value gemma3Layer(ModelBuilder& b, const LayerConfig& config, const Weights& layer, Value x) {
  Value h = gemma3Attention(b, config, layer["self_attn"], b.rmsNorm(x, layer["input_layernorm"]));
  x = x + b.rmsNorm(h, layer["post_attention_layernorm"]);
  h = b.gatedMlp(b.rmsNorm(x, layer["pre_feedforward_layernorm"]), layer["mlp"]);
  return x + b.rmsNorm(h, layer["post_feedforward_layernorm"]);
}

Value writeGemma3(ModelBuilder& b, const Weights& model) {
  return gemmaLogits(b, model, b.layers(gemmaEmbeddings(b, model), model["layers"], gemma3Layer));
}

}  // namespace

// The scalar is the head's size in every published model but the 27B.
float impliedGemma3Scale(const Config& config) {
  constexpr size_t kLayersOf27B = 62;
  return scaleOf(config.layers.size() == kLayersOf27B ? config.width / config.heads : config.headDim);
}

const Family kGemma3 = {.name = "Gemma 3",
                        .modelTypes = {"gemma3", "gemma3_text"},
                        .architecture = "gemma3",
                        .configure = configureGemma3,
                        .write = writeGemma3,
                        .gguf = kGemmaConventions,
                        .configureGguf = configureGemma3Gguf,
                        .tensorNames = kGemmaTensors,
                        .writeGgufKeys = writeGemma3Keys};

}  // namespace reprise
