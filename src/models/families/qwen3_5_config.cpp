#include "models/families/qwen3_5_config.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "models/gguf_config.h"

namespace reprise {
namespace {

constexpr int kDefaultInterval = 4;

std::vector<bool> recurrentBetweenAttention(size_t layers, int interval) {
  std::vector<bool> recurrent(layers);
  for (size_t index = 0; index < layers; ++index) recurrent[index] = (index + 1) % interval != 0;
  return recurrent;
}

std::vector<bool> readRecurrentLayers(const Settings& settings, size_t layers) {
  const std::vector<std::string> types =
      readLayerTypes(settings, "layer_types", layers, {"linear_attention", "full_attention"});
  std::vector<bool> recurrent =
      recurrentBetweenAttention(layers, settings.size("full_attention_interval", kMaxCount).value_or(kDefaultInterval));
  for (size_t index = 0; index < types.size(); ++index) recurrent[index] = types[index] == "linear_attention";
  return recurrent;
}

RopeSettings readPartialRope(const Settings& settings, const Config& config) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  const Settings rope = ropeKeys(settings);
  const Settings& holder = rope.has(kKey) ? rope : settings;
  const double channels = std::min<double>(config.headDim * holder.positive(kKey).value_or(0.25), kMaxChannels);
  RopeSettings result = readRopeParameters(settings, rope, config.context, RopeSettings::kTheta);
  result.channels = checkedSize("the count of channels that follows from " + holder.describe(kKey),
                                static_cast<int64_t>(channels), config.headDim);
  result.sections = readRopeSections(rope, {11, 11, 10});
  return result;
}

void requireMultiple(const std::string& what, int value, std::string_view unit, int units) {
  if (value % units == 0) return;
  fail(ErrorKind::kInvalidInput, "{} is {}, which {} {} cannot share. Correct it, or download the model again.", what,
       value, units, unit);
}

Config readShared(const Settings& settings, DecoderDefaults defaults) {
  for (const std::string_view key : {"attn_output_gate", "norm_topk_prob"}) {
    if (settings.flag(key) == false) refuseSetting(settings.describe(key), "false", "true");
  }
  if (const std::string gate = settings.text("output_gate_type").value_or("silu"); gate != "silu" && gate != "swish") {
    refuseSetting(settings.describe("output_gate_type"), gate, "silu, swish");
  }
  defaults.vocabulary = 248320;
  defaults.context = 32768;
  defaults.heads = 16;
  defaults.headDim = 256;
  Config config = readDecoderSizes(settings, defaults);
  config.gainOffset = 1;
  config.activation = readActivation(settings, "hidden_act", Activation::kSilu);
  config.qkvBias = config.outputBias = settings.flag("attention_bias").value_or(false);
  config.rope = readPartialRope(settings, config);
  Qwen35Config own{.recurrent = readRecurrentLayers(settings, config.layers.size()),
                   .keyHeads = settings.size("linear_num_key_heads", kMaxCount).value_or(16),
                   .keyDim = settings.size("linear_key_head_dim", kMaxCount).value_or(128),
                   .valueHeads = settings.size("linear_num_value_heads", kMaxCount).value_or(32),
                   .valueDim = settings.size("linear_value_head_dim", kMaxCount).value_or(128),
                   .taps = settings.size("linear_conv_kernel_dim", kMaxCount).value_or(4),
                   .sharedHidden = settings.size("shared_expert_intermediate_size", kMaxChannels).value_or(512)};
  requireMultiple(settings.describe("linear_num_value_heads"), own.valueHeads, "key heads", own.keyHeads);
  config.own = std::move(own);
  return config;
}

void useExperts(const ExpertsConfig& experts, Config& config) {
  config.experts = experts;
  for (LayerConfig& layer : config.layers) layer.sparse = true;
}

std::vector<bool> readRecurrentLayers(const GgufKeys& keys, size_t layers) {
  if (!keys.has("attention.recurrent_layers")) {
    return recurrentBetweenAttention(layers, keys.size("full_attention_interval", kMaxCount, kDefaultInterval));
  }
  const std::vector<int> marks = keys.perLayer("attention.recurrent_layers", layers, 1);
  return {marks.begin(), marks.end()};
}

}  // namespace

Config configureQwen35(const Settings& settings) { return readShared(settings, {.hidden = 12288, .kvHeads = 4}); }

Config configureQwen35Moe(const Settings& settings) {
  Config config = readShared(settings, {.width = 2048, .layers = 40, .kvHeads = 2});
  useExperts(readExperts(settings, "num_experts", {.count = 256, .chosen = 8, .hidden = 512, .renormalize = true}),
             config);
  return config;
}

Config configureQwen35Gguf(const GgufKeys& keys) {
  Config config = readGgufSizes(keys);
  config.heads = keys.size("attention.head_count", kMaxCount);
  keys.allowOnly("attention.scale", config.layers.front().scoreScale);
  config.rope = readGgufRope(keys, keys.size("rope.dimension_count", config.headDim), config.context);
  Qwen35Config own{.recurrent = readRecurrentLayers(keys, config.layers.size()),
                   .keyHeads = keys.size("ssm.group_count", kMaxCount),
                   .keyDim = keys.size("ssm.state_size", kMaxCount),
                   .valueHeads = keys.size("ssm.time_step_rank", kMaxCount),
                   .taps = keys.size("ssm.conv_kernel", kMaxCount)};
  const int valueWidth = keys.size("ssm.inner_size", kMaxChannels);
  requireMultiple(keys.describe("ssm.time_step_rank"), own.valueHeads, "key heads", own.keyHeads);
  requireMultiple(keys.describe("ssm.inner_size"), valueWidth, "value heads", own.valueHeads);
  own.valueDim = valueWidth / own.valueHeads;
  config.own = std::move(own);
  // The last blocks draft the tokens after the next, and have no part in the logits.
  const int blocks = static_cast<int>(config.layers.size());
  config.layers.resize(blocks - keys.count("nextn_predict_layers", blocks - 1));
  return config;
}

Config configureQwen35MoeGguf(const GgufKeys& keys) {
  keys.allowOnly("expert_weights_scale", 1);
  Config config = configureQwen35Gguf(keys);
  useExperts(readGgufExperts(keys), config);
  auto& own = std::any_cast<Qwen35Config&>(config.own);
  own.sharedHidden = keys.size("expert_shared_feed_forward_length", kMaxChannels);
  return config;
}

}  // namespace reprise
