#include "formats/quantizer.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/half.h"

namespace reprise {
namespace {

// Compilers may not reorder a sum or a maximum of floats, so those loops spell out their lanes.
constexpr int kLanes = 4;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));

// Past what any block can hold, or below its smallest step. Between them, no sum below overflows or turns subnormal.
constexpr float kHuge = 1e9F;
constexpr float kTiny = 1e-12F;

// The levels that a type uses, and those onto which the search tries to map a group's largest value.
template <DType kType>
struct Levels;

template <>
struct Levels<DType::kQ80> {
  // Integer kernels negate weights, which -128 would not survive.
  static constexpr float kLowest = -127;
  static constexpr float kHighest = 127;
};

template <>
struct Levels<DType::kQ40> {
  static constexpr float kLowest = -8;
  static constexpr float kHighest = 7;
};

template <>
struct Levels<DType::kQ6K> {
  static constexpr float kLowest = -32;
  static constexpr float kHighest = 31;
  static constexpr std::array kTrials = {Lanes{-32, -32.5F, -31.5F, -31}, Lanes{-30.5F, -30, -29.5F, -29},
                                         Lanes{-28.5F, -28, -27.5F, -27}};
};

// These two take a float or Lanes.
template <class T>
T larger(T a, T b) {
  return a > b ? a : b;
}

template <class T>
T smaller(T a, T b) {
  return a < b ? a : b;
}

// The multiples of a step, between two levels.
template <class T>
class Grid {
 public:
  Grid(T step, float lowest, float highest)
      : inverse_(step == 0 ? step : 1 / step),
        low_(smaller(step * lowest, step * highest)),
        high_(larger(step * lowest, step * highest)) {}

  T nearestLevel(T value) const {
    // Floats near this one are whole numbers, so the addition rounds, with no call into libm.
    constexpr float kRounder = 0x1.8p23F;
    // The value is clamped rather than the level, since GCC has no single instruction for a constant bound.
    return smaller(larger(value, low_), high_) * inverse_ + kRounder - kRounder;
  }

 private:
  T inverse_;
  T low_;
  T high_;
};

// The value of the largest magnitude, with its sign.
template <int kCount>
float peakOf(const float* values) {
  Lanes highs{};
  Lanes lows{};
  for (int i = 0; i < kCount; i += kLanes) {
    Lanes next;
    std::memcpy(&next, values + i, sizeof next);
    highs = larger(highs, next);
    lows = smaller(lows, next);
  }
  const float high = larger(larger(highs[0], highs[1]), larger(highs[2], highs[3]));
  const float low = smaller(smaller(lows[0], lows[1]), smaller(lows[2], lows[3]));
  return high > -low ? high : low;
}

// Rounds a group at several trial steps, one to a lane, fits each result's step by least squares, and keeps the best.
// With levels q, that step is <x,q> / <q,q>, and it takes <x,q>^2 / <q,q> off the squared error.
template <DType kType>
float searchStep(const float* values, float peak) {
  Lanes bestSteps{};
  Lanes bestGains{};
  for (const Lanes trials : Levels<kType>::kTrials) {
    const Grid grid(peak / trials, Levels<kType>::kLowest, Levels<kType>::kHighest);
    Lanes products{};
    Lanes squares{};
    for (int i = 0; i < infoOf(kType).groupSize; ++i) {
      const Lanes value = values[i] - Lanes{};  // in every lane
      const Lanes levels = grid.nearestLevel(value);
      products += levels * value;
      squares += levels * levels;
    }
    const Lanes steps = products / squares;
    bestSteps = steps * products > bestGains ? steps : bestSteps;
    bestGains = larger(steps * products, bestGains);
  }
  int best = 0;
  for (int lane = 1; lane < kLanes; ++lane) best = bestGains[lane] > bestGains[best] ? lane : best;
  return bestSteps[best];
}

template <DType kType>
float chooseStep(const float* values) {
  const float peak = peakOf<infoOf(kType).groupSize>(values);
  if (std::abs(peak) < kTiny) return 0;
  // For Q8_0 and Q4_0 a search lowers the squared error, but can raise a model's KL divergence.
  if constexpr (kType == DType::kQ80) {
    return std::abs(peak) / Levels<kType>::kHighest;
  } else if constexpr (kType == DType::kQ40) {
    return peak / Levels<kType>::kLowest;
  } else {
    return searchStep<kType>(values, peak);
  }
}

// Returns `values`, or a copy in `scratch` where some are NaN or huge.
template <size_t kCount>
const float* tamed(const float* values, std::array<float, kCount>& scratch) {
  uint32_t tame = 0;
  for (size_t i = 0; i < kCount; ++i) tame += std::abs(values[i]) <= kHuge ? 1 : 0;
  if (tame == kCount) return values;
  for (size_t i = 0; i < kCount; ++i) scratch[i] = std::isnan(values[i]) ? 0 : std::clamp(values[i], -kHuge, kHuge);
  return scratch.data();
}

uint16_t saturatedHalf(float value) { return floatToHalf(std::clamp(value, -kHalfMax, kHalfMax)); }

// `step` is the one that a reader will compute, with its rounding.
template <DType kType>
void chooseCodes(const float* __restrict values, float step, uint8_t* __restrict codes) {
  const Grid grid(step, Levels<kType>::kLowest, Levels<kType>::kHighest);
  for (int i = 0; i < infoOf(kType).groupSize; ++i) {
    codes[i] = static_cast<uint8_t>(static_cast<int>(grid.nearestLevel(values[i])) + infoOf(kType).offset);
  }
}

}  // namespace

template <DType kType>
void quantizeBlock(const float* values, IntegerBlock& block) {
  constexpr DTypeInfo kInfo = infoOf(kType);
  constexpr int kGroups = kInfo.blockSize / kInfo.groupSize;
  std::array<float, kInfo.blockSize> scratch;
  values = tamed(values, scratch);
  std::array<float, kGroups> steps;
  for (int group = 0; group < kGroups; ++group) steps[group] = chooseStep<kType>(values + group * kInfo.groupSize);

  if constexpr (kInfo.hasGroupScales()) {
    block.scale = saturatedHalf(peakOf<kGroups>(steps.data()) / INT8_MIN);
    const Grid grid(halfToFloat(block.scale), INT8_MIN, INT8_MAX);
    for (int group = 0; group < kGroups; ++group) {
      block.groupScale[group] = static_cast<int8_t>(grid.nearestLevel(steps[group]));
    }
  } else {
    block.scale = saturatedHalf(steps[0]);
    block.groupScale[0] = 1;
  }
  for (int group = 0; group < kGroups; ++group) {
    const float step = halfToFloat(block.scale) * static_cast<float>(block.groupScale[group]);
    chooseCodes<kType>(values + group * kInfo.groupSize, step, &block.code[group * kInfo.groupSize]);
  }
}

template void quantizeBlock<DType::kQ80>(const float*, IntegerBlock&);
template void quantizeBlock<DType::kQ40>(const float*, IntegerBlock&);
template void quantizeBlock<DType::kQ6K>(const float*, IntegerBlock&);

}  // namespace reprise
