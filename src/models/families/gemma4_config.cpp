// Gemma 4's settings, from config.json and from a GGUF.

#include <algorithm>

#include "base/error.h"
#include "base/utf8.h"
#include "formats/checkpoint.h"
#include "models/families/gemma.h"

namespace reprise {
namespace {

constexpr DecoderDefaults kDefaults = {.vocabulary = 262144,
                                       .context = 131072,
                                       .width = 2304,
                                       .hidden = 9216,
                                       .layers = 30,
                                       .heads = 8,
                                       .kvHeads = 4,
                                       .headDim = 256,
                                       .tiedEmbeddings = true,
                                       .sizesByLayer = true};

// transformers saves the full layers' sizes once for each of them, under its number with zeros in front.
void readLayerOverrides(const Settings& overrides, const Config& config, GemmaAttention& full) {
  for (const std::string& key : overrides.keys()) {
    const Settings layer = overrides.section(key);
    for (const std::string& name : layer.keys()) {
      if (name == "head_dim" || name == "num_key_value_heads") continue;
      refuseSetting("a key of " + overrides.describe(printable(key)), name, "head_dim, num_key_value_heads");
    }
    // A layer that differs from the rest of its type fails on the shapes of its tensors.
    full.headDim = layer.size("head_dim", kMaxCount).value_or(config.headDim);
    full.kvHeads = layer.size("num_key_value_heads", kMaxCount).value_or(config.kvHeads);
  }
}

void readFullAttention(const Settings& settings, const Config& config, GemmaAttention& full) {
  full.keysAreValues = settings.flag("attention_k_eq_v").value_or(false);
  if (!settings.has("rope_parameters")) full.rope.turningShare = 0.25;
  if (settings.has("per_layer_config")) {
    readLayerOverrides(settings.section("per_layer_config"), config, full);
    return;
  }
  full.headDim = settings.size("global_head_dim", kMaxCount).value_or(512);
  if (full.keysAreValues) full.kvHeads = settings.size("num_global_key_value_heads", kMaxCount).value_or(full.kvHeads);
}

ExpertsConfig readGemmaExperts(const Settings& settings) {
  const auto required = [&](std::string_view key, int max) {
    if (const std::optional<int> size = settings.size(key, max)) return *size;
    fail(ErrorKind::kInvalidInput, "{} is missing, and enable_moe_block needs it. Add it.", settings.describe(key));
  };
  return {required("num_experts", kMaxCount), required("top_k_experts", kMaxCount),
          required("moe_intermediate_size", kMaxChannels), true};
}

// `sharingKey` describes the setting that gave `gemma.sharingLayers`.
Config finish(Config config, GemmaConfig gemma, std::string_view sharingKey) {
  const auto firstSharing = config.layers.end() - gemma.sharingLayers;
  for (auto layer = firstSharing; layer != config.layers.end(); ++layer) {
    if (std::ranges::find(config.layers.begin(), firstSharing, layer->window, &LayerConfig::window) == firstSharing) {
      fail(ErrorKind::kInvalidInput,
           "{} is {}, which leaves a layer with no earlier one of its type to read. Lower it, or download the model "
           "again.",
           sharingKey, gemma.sharingLayers);
    }
  }
  for (const GemmaAttention* type : {&gemma.sliding, &gemma.full}) {
    if (type->kvHeads > 0 && config.heads % type->kvHeads == 0) continue;
    fail(ErrorKind::kInvalidInput,
         "{} query heads cannot share {} key-value heads. Correct the model's settings, or download it again.",
         config.heads, type->kvHeads);
  }
  for (LayerConfig& layer : config.layers) {
    layer.scoreScale = 1;  // the norms' gains hold the scale
    layer.sparse = config.experts.count > 0;
  }
  config.own = std::move(gemma);
  return config;
}

}  // namespace

Config configureGemma4(const Settings& settings) {
  if (settings.text("use_bidirectional_attention") == "all") {
    refuseSetting(settings.describe("use_bidirectional_attention"), "all", "causal attention on text");
  }
  Config config = readGemmaSizes(settings, kDefaults);
  const int layers = static_cast<int>(config.layers.size());
  readGemmaWindows(settings, 512, kGemmaPeriod, config);
  config.layers.back().window = 0;
  if (settings.flag("enable_moe_block") == true) config.experts = readGemmaExperts(settings);

  GemmaConfig gemma = readGemmaConfig(settings, config);
  readFullAttention(settings, config, gemma.full);
  gemma.layerInputWidth = settings.count("hidden_size_per_layer_input", kMaxCount).value_or(256);
  gemma.sharingLayers = settings.count("num_kv_shared_layers", layers).value_or(0);
  gemma.hidden.assign(layers - gemma.sharingLayers, config.hidden);
  gemma.hidden.resize(layers, config.hidden * (settings.flag("use_double_wide_mlp") == true ? 2 : 1));
  return finish(std::move(config), std::move(gemma), settings.describe("num_kv_shared_layers"));
}

Config configureGemma4Gguf(const GgufKeys& keys) {
  Config config = readGemmaSizes(keys);
  const int layers = static_cast<int>(config.layers.size());
  if (keys.count("expert_count", kMaxCount) > 0) config.experts = readGgufExperts(keys);

  GemmaConfig gemma = readGemmaConfig(keys, config);
  gemma.sliding.headDim = keys.size("attention.key_length_swa", kMaxCount);
  keys.allowOnly("rope.dimension_count_swa", static_cast<float>(gemma.sliding.headDim));
  gemma.layerInputWidth = keys.count("embedding_length_per_layer_input", kMaxCount);
  gemma.sharingLayers = keys.count("attention.shared_kv_layers", layers);
  gemma.hidden = keys.perLayer("feed_forward_length", layers, kMaxChannels);
  const std::vector<int> kvHeads = keys.perLayer("attention.head_count_kv", layers, kMaxCount, config.heads);
  for (int index = 0; index < layers - gemma.sharingLayers; ++index) {
    const bool slides = config.layers[index].window > 0;
    (slides ? gemma.sliding : gemma.full).kvHeads = kvHeads[index];
    // No key says so.
    if (!slides)
      gemma.full.keysAreValues = !keys.checkpoint().tensors.contains(fmt::format("blk.{}.attn_v.weight", index));
  }
  return finish(std::move(config), std::move(gemma), keys.describe("attention.shared_kv_layers"));
}

}  // namespace reprise
