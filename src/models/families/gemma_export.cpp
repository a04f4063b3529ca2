// The GGUF keys that Gemma 3 and Gemma 4 have beside Llama's.

#include <algorithm>

#include "formats/gguf_metadata.h"
#include "models/families/gemma.h"

namespace reprise {
namespace {

using Scaling = RopeSettings::Scaling;

std::vector<int32_t> slidingFlags(const Config& config) {
  std::vector<int32_t> flags;
  flags.reserve(config.layers.size());
  for (const LayerConfig& layer : config.layers) flags.push_back(layer.window > 0 ? 1 : 0);
  return flags;
}

void writeSharedKeys(const Config& config, GgufMetadata& metadata) {
  const Family& family = *config.family;
  const auto& gemma = config.ownAs<GemmaConfig>();
  requireCarried(gemma.sliding.rope.scaling == Scaling::kNone, family, "rope scaling in the sliding layers");
  const int window = std::ranges::max(config.layers, {}, &LayerConfig::window).window;
  metadata.setUint32(ggufKey(family, "attention.sliding_window"), window > 0 ? window : config.context);
  metadata.setFloat(ggufKey(family, "rope.freq_base"), static_cast<float>(gemma.full.rope.theta));
  metadata.setFloat(ggufKey(family, "rope.freq_base_swa"), static_cast<float>(gemma.sliding.rope.theta));
  if (gemma.softCap > 0) metadata.setFloat(ggufKey(family, "final_logit_softcapping"), gemma.softCap);
}

// llama.cpp finds the state that a layer shares by its place, not by its type.
void checkSharing(const Config& config) {
  const int sharing = config.ownAs<GemmaConfig>().sharingLayers;
  const int own = static_cast<int>(config.layers.size()) - sharing;
  const bool inPlace =
      own >= 2 && (sharing == 0 || (config.layers[own - 2].window > 0 && config.layers[own - 1].window == 0));
  requireCarried(inPlace, *config.family, "this model's layer_types and num_kv_shared_layers");
}

}  // namespace

std::vector<float> writeGemma3Keys(const Config& config, GgufMetadata& metadata) {
  const Family& family = *config.family;
  const RopeSettings& rope = config.ownAs<GemmaConfig>().full.rope;
  requireCarried(config.layers.front().scoreScale == impliedGemma3Scale(config), family, "this query_pre_attn_scalar");
  requireCarried(rope.scaling == Scaling::kNone || (rope.scaling == Scaling::kLinear && rope.turningShare == 1), family,
                 "rope scaling other than linear");
  writeSharedKeys(config, metadata);
  if (rope.scaling == Scaling::kLinear) {
    metadata.setString(ggufKey(family, "rope.scaling.type"), "linear");
    metadata.setFloat(ggufKey(family, "rope.scaling.factor"), static_cast<float>(rope.factor));
  }
  // Published files have no pattern, so the usual one is left out.
  const std::vector<int32_t> flags = slidingFlags(config);
  for (int index = 0; index < std::ssize(flags); ++index) {
    if ((flags[index] == 0) == ((index + 1) % kGemmaPeriod == 0)) continue;
    metadata.setInt32s(ggufKey(family, kGemmaPatternKey), flags);
    break;
  }
  return {};
}

std::vector<float> writeGemma4Keys(const Config& config, GgufMetadata& metadata) {
  const Family& family = *config.family;
  const auto& gemma = config.ownAs<GemmaConfig>();
  checkSharing(config);
  writeSharedKeys(config, metadata);
  for (const std::string_view key : {"attention.key_length", "attention.value_length", "rope.dimension_count"}) {
    metadata.setUint32(ggufKey(family, key), gemma.full.headDim);
    metadata.setUint32(ggufKey(family, key) + "_swa", gemma.sliding.headDim);
  }
  std::vector<int32_t> kvHeads;
  kvHeads.reserve(config.layers.size());
  for (const LayerConfig& layer : config.layers) kvHeads.push_back(gemma.of(layer).kvHeads);
  metadata.setInt32s(ggufKey(family, "attention.head_count_kv"), kvHeads);
  metadata.setInt32s(ggufKey(family, kGemmaPatternKey), slidingFlags(config));
  metadata.setInt32s(ggufKey(family, "feed_forward_length"), gemma.hidden);
  metadata.setUint32(ggufKey(family, "attention.shared_kv_layers"), gemma.sharingLayers);
  metadata.setUint32(ggufKey(family, "embedding_length_per_layer_input"), gemma.layerInputWidth);
  requireCarried(gemma.full.rope.scale == 1, family, "YaRN");
  return ropeDivisorsOf(gemma.full.rope, gemma.full.headDim);
}

}  // namespace reprise
