#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"

namespace reprise {
namespace {

using Scaling = RopeSettings::Scaling;

constexpr double kTurn = 2 * std::numbers::pi;

double required(const Settings& rope, std::string_view key) {
  const std::optional<double> value = rope.positive(key);
  if (!value) fail(ErrorKind::kInvalidInput, "{} is missing, and this rope type needs it. Add it.", rope.describe(key));
  return *value;
}

// To transformers, a zero in one of YaRN's options means that it is unset.
std::optional<double> yarnOption(const Settings& rope, std::string_view key) {
  return rope.number(key) == 0.0 ? std::nullopt : rope.positive(key);
}

void readYarn(const Settings& rope, int context, RopeSettings& settings) {
  settings.factor = rope.positive("factor").value_or(static_cast<double>(context) / settings.originalContext);
  settings.fastTurns = yarnOption(rope, "beta_fast").value_or(RopeSettings::kBetaFast);
  settings.slowTurns = yarnOption(rope, "beta_slow").value_or(RopeSettings::kBetaSlow);
  settings.truncate = rope.flag("truncate").value_or(true);
  const std::optional<double> above = yarnOption(rope, "mscale");
  const std::optional<double> below = yarnOption(rope, "mscale_all_dim");
  const double implied = above && below ? yarnScale(settings.factor, *above) / yarnScale(settings.factor, *below)
                                        : yarnScale(settings.factor);
  settings.scale = rope.positive("attention_factor").value_or(implied);
}

Scaling readScaling(const Settings& rope) {
  const std::string_view key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.text(key).value_or("default");
  if (type == "default") return Scaling::kNone;
  if (type == "linear" || type == "proportional") return Scaling::kLinear;
  if (type == "llama3") return Scaling::kLlama3;
  if (type == "yarn") return Scaling::kYarn;
  refuseSetting(rope.describe(key), type, "default, linear, llama3, yarn, proportional");
}

void refuseOtherLayouts(const Settings& settings) {
  if (const double part = settings.number("partial_rotary_factor").value_or(1); part != 1) {
    refuseSetting(settings.describe("partial_rotary_factor"), fmt::format("{}", part), "1");
  }
  for (const std::string_view key : {"full_attention", "sliding_attention"}) {
    if (settings.has(key)) refuseSetting(settings.describe(key), "set", "the same rope for every layer");
  }
}

float llama3Frequency(const RopeSettings& settings, float frequency) {
  const float wavelength = 1 / frequency * static_cast<float>(kTurn);
  const auto factor = static_cast<float>(settings.factor);
  if (wavelength > static_cast<float>(settings.originalContext / settings.slowTurns)) return frequency / factor;
  if (wavelength < static_cast<float>(settings.originalContext / settings.fastTurns)) return frequency;
  const float turns = 1 / wavelength * static_cast<float>(settings.originalContext);
  const float kept =
      (turns - static_cast<float>(settings.slowTurns)) / static_cast<float>(settings.fastTurns - settings.slowTurns);
  return (1 - kept) * frequency / factor + kept * frequency;
}

float yarnFrequency(const RopeSettings& settings, int headDim, int pair, float period) {
  const auto pairThatTurns = [&](double turns) {
    return headDim * std::log(settings.originalContext / (turns * kTurn)) / (2 * std::log(settings.theta));
  };
  const double fast = pairThatTurns(settings.fastTurns);
  const double slow = pairThatTurns(settings.slowTurns);
  const double first = std::max(settings.truncate ? std::floor(fast) : fast, 0.0);
  const double last = std::min(settings.truncate ? std::ceil(slow) : slow, headDim - 1.0);
  const auto span = static_cast<float>(last == first ? 0.001 : last - first);
  const float kept = 1 - std::clamp((static_cast<float>(pair) - static_cast<float>(first)) / span, 0.0F, 1.0F);
  return 1 / (static_cast<float>(settings.factor) * period) * (1 - kept) + 1 / period * kept;
}

float frequencyOf(const RopeSettings& settings, int headDim, int pair) {
  if (pair + 1 > settings.turningShare * headDim / 2) return 0;
  const float exponent = static_cast<float>(2 * pair) / static_cast<float>(headDim);
  const float period = std::pow(static_cast<float>(settings.theta), exponent);
  if (settings.scaling == Scaling::kLlama3) return llama3Frequency(settings, 1 / period);
  if (settings.scaling == Scaling::kYarn) return yarnFrequency(settings, headDim, pair, period);
  return 1 / period / static_cast<float>(settings.factor);
}

}  // namespace

double yarnScale(double factor, double weight) { return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1; }

Settings ropeKeys(const Settings& config) {
  return config.section(config.section("rope_scaling").empty() ? "rope_parameters" : "rope_scaling");
}

std::vector<int64_t> readRopeSections(const Settings& rope, const std::vector<int64_t>& fallback) {
  constexpr std::string_view kKey = "mrope_section";
  return rope.has(kKey) ? checkedRopeSections(rope.describe(kKey), rope.integers(kKey)) : fallback;
}

std::vector<int64_t> checkedRopeSections(std::string_view what, std::vector<int64_t> sections) {
  if (sections.size() < kRotaryAxes || std::ranges::min(sections) < 0) {
    fail(ErrorKind::kInvalidInput,
         "{} must count the pairs of time, height and width. Correct it, or download the model again.", what);
  }
  sections.resize(kRotaryAxes);  // a GGUF has a fourth, which is unused
  return sections;
}

RopeSettings readRopeSettings(const Settings& config, int context, double theta) {
  const Settings rope = ropeKeys(config);
  refuseOtherLayouts(config);
  refuseOtherLayouts(rope);
  return readRopeParameters(config, rope, context, theta);
}

RopeSettings readRopeParameters(const Settings& config, const Settings& rope, int context, double theta) {
  RopeSettings settings;
  settings.theta = (rope.has("rope_theta") ? rope : config).positive("rope_theta").value_or(theta);
  settings.scaling = readScaling(rope);
  if (settings.scaling == Scaling::kNone) return settings;

  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  settings.originalContext = (config.has(kOriginal) ? config : rope).size(kOriginal, kMaxContext).value_or(context);
  if (settings.scaling == Scaling::kYarn) {
    readYarn(rope, context, settings);
  } else if (rope.text("rope_type") == "proportional") {
    settings.factor = rope.positive("factor").value_or(1);
    settings.turningShare = rope.positive("partial_rotary_factor").value_or(1);
  } else {
    settings.factor = required(rope, "factor");
  }
  if (settings.scaling == Scaling::kLlama3) {
    settings.slowTurns = required(rope, "low_freq_factor");
    settings.fastTurns = required(rope, "high_freq_factor");
  }
  return settings;
}

Rope makeRope(const RopeSettings& settings, int headDim) {
  Rope rope{.headDim = headDim, .scale = static_cast<float>(settings.scale)};
  const int channels = settings.channels == 0 ? headDim : settings.channels;
  if (channels % 2 != 0 || channels > headDim) {
    fail(ErrorKind::kInvalidInput,
         "rope turns pairs of channels, and cannot turn {} in a head of {}. Correct the model's settings, or download "
         "it again.",
         channels, headDim);
  }
  for (int pair = 0; pair < channels / 2; ++pair) {
    const float divisor = settings.divisors.empty() ? 1 : settings.divisors[pair];
    rope.frequencies.push_back(frequencyOf(settings, channels, pair) / divisor);
    if (settings.sections.empty()) continue;
    const int axis = pair % kRotaryAxes;
    rope.axes.push_back(pair / kRotaryAxes < settings.sections[axis] ? axis : 0);
  }
  const auto isFinite = [](float value) { return std::isfinite(value); };
  if (!isFinite(rope.scale) || !std::ranges::all_of(rope.frequencies, isFinite)) {
    fail(ErrorKind::kInvalidInput,
         "the model's rope settings give frequencies that are not finite. Correct them, or download the model again.");
  }
  return rope;
}

std::vector<float> ropeDivisorsOf(const RopeSettings& settings, int headDim) {
  constexpr float kStandsStill = 1e30F;
  std::vector<float> divisors = makeRope({.theta = settings.theta}, headDim).frequencies;
  std::ranges::transform(divisors, makeRope(settings, headDim).frequencies, divisors.begin(),
                         [](float plain, float scaled) { return scaled == 0 ? kStandsStill : plain / scaled; });
  return divisors;
}

}  // namespace reprise
