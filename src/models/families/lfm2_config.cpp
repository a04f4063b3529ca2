#include "models/families/lfm2_config.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "models/gguf_config.h"

namespace reprise {
namespace {

constexpr double kDefaultTheta = 1e6;
constexpr float kSigmoidGating = 2;  // llama.cpp's number for it

std::vector<bool> readAttendingLayers(const Settings& settings, size_t layers) {
  const std::vector<std::string> types = readLayerTypes(settings, "layer_types", layers, {"conv", "full_attention"});
  std::vector<bool> attends(layers, !settings.has("full_attn_idxs"));
  for (const int64_t index : settings.integers("full_attn_idxs")) {
    if (index >= 0 && index < std::ssize(attends)) attends[index] = true;
  }
  for (size_t index = 0; index < types.size(); ++index) attends[index] = types[index] == "full_attention";
  return attends;
}

// The config may give the size of a plain feed-forward layer, from which a gated one of as many weights follows.
int readHidden(const Settings& settings, int intermediateSize) {
  const int stated = settings.size("block_ff_dim", kMaxChannels).value_or(intermediateSize);
  if (!settings.flag("block_auto_adjust_ff_dim").value_or(true)) return stated;
  const int gated = 2 * stated / 3;
  if (settings.isNull("block_ffn_dim_multiplier")) return gated;
  const double scaled = std::floor(gated * settings.positive("block_ffn_dim_multiplier").value_or(1));
  const int multiple = settings.size("block_multiple_of", kMaxChannels).value_or(256);
  const auto multiples = static_cast<int64_t>(std::ceil(std::min<double>(scaled, kMaxContext) / multiple));
  return checkedSize("the size that follows from " + settings.describe("block_ffn_dim_multiplier"),
                     multiples * multiple, kMaxChannels);
}

Config readShared(const Settings& settings, int width, int hidden) {
  if (settings.flag("block_use_swiglu") == false) {
    refuseSetting(settings.describe("block_use_swiglu"), "false", "true");
  }
  Config config = readDecoderSizes(
      settings,
      {.vocabulary = 65536, .context = 128000, .width = width, .hidden = hidden, .kvHeads = 8, .tiedEmbeddings = true});
  config.epsilon = static_cast<float>(settings.positive("norm_eps").value_or(1e-5));
  config.tiedEmbeddings = settings.flag("tie_embedding").value_or(config.tiedEmbeddings);
  config.rope = readRopeSettings(settings, config.context, kDefaultTheta);
  config.own = Lfm2Config{.attends = readAttendingLayers(settings, config.layers.size()),
                          .taps = settings.size("conv_L_cache", kMaxCount).value_or(3),
                          .convBias = settings.flag("conv_bias").value_or(false)};
  return config;
}

void markSparseLayers(int64_t firstSparse, Config& config) {
  for (int index = 0; index < std::ssize(config.layers); ++index) config.layers[index].sparse = index >= firstSparse;
}

}  // namespace

Config configureLfm2(const Settings& settings) {
  Config config = readShared(settings, 2560, 12288);
  config.hidden = readHidden(settings, config.hidden);
  return config;
}

Config configureLfm2Moe(const Settings& settings) {
  Config config = readShared(settings, 2048, 7168);
  config.experts =
      readExperts(settings, "num_experts", {.count = 32, .chosen = 4, .hidden = 1792, .renormalize = true});
  markSparseLayers(settings.integer("num_dense_layers").value_or(2), config);
  auto& own = std::any_cast<Lfm2Config&>(config.own);
  own.selectionBias = settings.flag("use_expert_bias").value_or(true);
  own.expertScale = static_cast<float>(settings.positive("routed_scaling_factor").value_or(1));
  return config;
}

Config configureLfm2Gguf(const GgufKeys& keys) {
  keys.allowOnly("attention.sliding_window", 0);
  Config config = readGgufSizes(keys);
  config.heads = keys.size("attention.head_count", kMaxCount);
  config.rope = readGgufRope(keys, config.headDim, config.context);
  const std::vector<int> kvHeads = keys.perLayer("attention.head_count_kv", config.layers.size(), kMaxCount);
  config.own =
      Lfm2Config{.attends = {kvHeads.begin(), kvHeads.end()}, .taps = keys.size("shortconv.l_cache", kMaxCount)};
  return config;
}

Config configureLfm2MoeGguf(const GgufKeys& keys) {
  keys.allowOnly("expert_gating_func", kSigmoidGating);
  keys.allowOnly("expert_weights_scale", 1);
  Config config = configureLfm2Gguf(keys);
  config.experts = readGgufExperts(keys, keys.flag("expert_weights_norm").value_or(true));
  markSparseLayers(keys.count("leading_dense_block_count", kMaxCount), config);
  return config;
}

}  // namespace reprise
