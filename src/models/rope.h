#pragma once

#include <vector>

#include "models/settings.h"
#include "program/builder.h"

namespace reprise {

// Rotary positions, as a config states them.
struct RopeSettings {
  enum class Scaling { kNone, kLinear, kLlama3, kYarn };
  static constexpr double kBetaFast = 32;
  static constexpr double kBetaSlow = 1;

  double theta = 10000;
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
};

// Reads rope_parameters, or the older rope_theta and rope_scaling.
RopeSettings readRopeSettings(const Settings& config, int context);

// Reads one set of parameters, `rope`, and unless it is proportional leaves partial_rotary_factor to the family.
// `theta` is the default.
RopeSettings readRopeParameters(const Settings& config, const Settings& rope, int context, double theta);

// YaRN's default for RopeSettings::scale.
double yarnScale(double factor, double weight = 1);

// Rounds as transformers does, in fp32: at position 100,000 a frequency's last bit is visible.
Rope makeRope(const RopeSettings& settings, int headDim);

}  // namespace reprise
