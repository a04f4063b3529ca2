#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "models/settings.h"
#include "program/builder.h"

namespace reprise {

// Rotary positions, as a config states them.
struct RopeSettings {
  enum class Scaling { kNone, kLinear, kLlama3, kYarn };
  static constexpr double kTheta = 10000;
  static constexpr double kBetaFast = 32;
  static constexpr double kBetaSlow = 1;

  double theta = kTheta;
  int channels = 0;         // of a head that turn, from its first on; 0 for all
  double turningShare = 1;  // of the pairs. The slowest stand still, and the others keep their frequencies
  Scaling scaling = Scaling::kNone;
  double factor = 1;
  int originalContext = 0;
  // A pair keeps its frequency if it turns more than `fastTurns` times in the original context, and is slowed by the
  // whole factor below `slowTurns`. Llama 3 and YaRN differ in how they blend the pairs between.
  double fastTurns = kBetaFast;
  double slowTurns = kBetaSlow;
  bool truncate = true;         // YaRN's blend starts and ends at whole pairs
  double scale = 1;             // on the cosines and sines
  std::vector<float> divisors;  // of each frequency, or empty: how GGUF carries Llama 3's scaling
  // How many pairs turn with time, height and width, which take turns from the first pair on. Empty for one axis.
  std::vector<int64_t> sections;
};

// Where a config keeps its rope: in rope_parameters, or the older rope_scaling.
Settings ropeKeys(const Settings& config);

// Reads rope_parameters, or the older rope_theta and rope_scaling. `theta` is the default.
RopeSettings readRopeSettings(const Settings& config, int context, double theta = RopeSettings::kTheta);

// Reads one set of parameters, `rope`, and unless it is proportional leaves partial_rotary_factor to the family.
// `theta` is the default.
RopeSettings readRopeParameters(const Settings& config, const Settings& rope, int context, double theta);

// These give RopeSettings::sections: from mrope_section, and from the list that `what` held.
std::vector<int64_t> readRopeSections(const Settings& rope, const std::vector<int64_t>& fallback);
std::vector<int64_t> checkedRopeSections(std::string_view what, std::vector<int64_t> sections);

// YaRN's default for RopeSettings::scale.
double yarnScale(double factor, double weight = 1);

// Rounds as transformers does, in fp32: at position 100,000 a frequency's last bit is visible.
Rope makeRope(const RopeSettings& settings, int headDim);
// The scaling of the frequencies, as RopeSettings::divisors.
std::vector<float> ropeDivisorsOf(const RopeSettings& settings, int headDim);

}  // namespace reprise
