// What Gemma 3 and Gemma 4 share.

#include "models/families/gemma.h"

#include <cmath>

namespace reprise {
namespace {

constexpr double kSlidingTheta = 1e4;
constexpr double kFullTheta = 1e6;

RopeSettings readRope(const Settings& settings, const Settings& rope, int context, double theta) {
  const bool isProportional = rope.text("rope_type") == "proportional";
  if (!isProportional && rope.number("partial_rotary_factor").value_or(1) != 1) {
    refuseSetting(rope.describe("partial_rotary_factor"), "not 1", "1, or any with the rope_type proportional");
  }
  RopeSettings result = readRopeParameters(settings, rope, context, theta);
  result.theta = rope.positive("rope_theta").value_or(theta);
  return result;
}

void readGgufWindows(const GgufKeys& keys, Config& config) {
  const int window = keys.count("attention.sliding_window", kMaxContext);
  const std::vector<int> pattern = keys.perLayer(kGemmaPatternKey, config.layers.size(), kMaxCount, kGemmaPeriod);
  const bool isPeriod = !keys.isList(kGemmaPatternKey);
  for (int index = 0; index < std::ssize(config.layers); ++index) {
    const int entry = pattern[index];
    const bool slides = isPeriod ? entry == 0 || (index + 1) % entry != 0 : entry != 0;
    config.layers[index].window = slides ? window : 0;
  }
}

}  // namespace

void readGemmaWindows(const Settings& settings, int window, int period, Config& config) {
  const std::vector<std::string> types =
      readLayerTypes(settings, "layer_types", config.layers.size(), {"full_attention", "sliding_attention"});
  window = settings.size("sliding_window", kMaxContext).value_or(window);
  for (int index = 0; index < std::ssize(config.layers); ++index) {
    const bool slides = types.empty() ? (index + 1) % period != 0 : types[index] == "sliding_attention";
    config.layers[index].window = slides ? window : 0;
  }
}

Config readGemmaSizes(const Settings& settings, const DecoderDefaults& defaults) {
  Config config = readDecoderSizes(settings, defaults);
  config.activation = readActivation(settings, "hidden_activation", Activation::kGeluTanh);
  config.qkvBias = config.outputBias = settings.flag("attention_bias").value_or(false);
  return config;
}

Config readGemmaSizes(const GgufKeys& keys) {
  Config config = readGgufSizes(keys);
  config.heads = keys.size("attention.head_count", kMaxCount);
  config.activation = Activation::kGeluTanh;
  readGgufWindows(keys, config);
  return config;
}

GemmaConfig readGemmaConfig(const Settings& settings, const Config& config) {
  const Settings ropes = settings.section("rope_parameters");
  const Settings older = settings.section("rope_scaling");
  const Settings full = ropes.section("full_attention");
  const double slidingTheta = settings.positive("rope_local_base_freq").value_or(kSlidingTheta);
  const double fullTheta = (full.has("rope_theta") ? full : settings).positive("rope_theta").value_or(kFullTheta);
  return {.sliding = {config.kvHeads, config.headDim,
                      readRope(settings, ropes.section("sliding_attention"), config.context, slidingTheta)},
          .full = {config.kvHeads, config.headDim,
                   readRope(settings, older.empty() ? full : older, config.context, fullTheta)},
          .softCap = static_cast<float>(settings.positive("final_logit_softcapping").value_or(0))};
}

GemmaConfig readGemmaConfig(const GgufKeys& keys, const Config& config) {
  constexpr std::string_view kSoftCap = "final_logit_softcapping";
  return {.sliding = {config.kvHeads, config.headDim, {.theta = keys.positive("rope.freq_base_swa", kSlidingTheta)}},
          .full = {config.kvHeads, config.headDim, readGgufRope(keys, config.headDim, config.context)},
          .softCap = keys.number(kSoftCap).value_or(0) == 0 ? 0 : static_cast<float>(keys.positive(kSoftCap))};
}

Value gemmaEmbeddings(ModelBuilder& b, const Weights& model) {
  return b.embedTokens(model["embed_tokens"]) * static_cast<float>(std::sqrt(b.config().width));
}

Value gemmaLogits(ModelBuilder& b, const Weights& model, Value x) {
  const Value logits = b.logits(b.rmsNorm(x, model["norm"]), model["lm_head"]);
  const float cap = b.config().ownAs<GemmaConfig>().softCap;
  return cap == 0 ? logits : b.ops().pointwise(logits, {Activation::kTanh, cap, 1 / cap});
}

}  // namespace reprise
