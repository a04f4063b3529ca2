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
struct Search;

template <>
struct Search<DType::kQ80> {
  // Integer kernels negate weights, which -128 would not survive.
  static constexpr float kLowest = -127;
  static constexpr float kHighest = 127;
  static constexpr std::array kPeakLevels = {Lanes{127, 126, 125, 124}};
};

template <>
struct Search<DType::kQ40> {
  static constexpr float kLowest = -8;
  static constexpr float kHighest = 7;
  static constexpr std::array kPeakLevels = {Lanes{-8, -7.7F, -8.3F, -7.4F}, Lanes{-8.7F, -7.1F, -6.8F, 7}};
};

template <>
struct Search<DType::kQ6K> {
  static constexpr float kLowest = -32;
  static constexpr float kHighest = 31;
  static constexpr std::array kPeakLevels = {Lanes{-32, -32.5F, -31.5F, -31}, Lanes{-30.5F, -30, -29.5F, -29},
                                             Lanes{-28.5F, -28, -27.5F, -27}};
};

// These three take a float or Lanes.
template <class T>
T larger(T a, T b) {
  return a > b ? a : b;
}

template <class T>
T smaller(T a, T b) {
  return a < b ? a : b;
}

// Floats near 1.5 * 2^23 are whole numbers, so the addition rounds, with no call into libm.
template <class T>
T nearestLevel(T value, float lowest, float highest) {
  constexpr float kRounder = 0x1.8p23F;
  return smaller(larger(value, T{} + lowest), T{} + highest) + kRounder - kRounder;
}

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
float fitStep(const float* values) {
  constexpr int kCount = infoOf(kType).groupSize;
  const float peak = peakOf<kCount>(values);
  if (std::abs(peak) < kTiny) return 0;
  float bestStep = 0;
  float bestGain = 0;
  for (const Lanes peakLevels : Search<kType>::kPeakLevels) {
    const Lanes inverse = peakLevels / peak;
    Lanes products{};
    Lanes squares{};
    for (int i = 0; i < kCount; ++i) {
      const Lanes levels = nearestLevel(values[i] * inverse, Search<kType>::kLowest, Search<kType>::kHighest);
      products += levels * values[i];
      squares += levels * levels;
    }
    const Lanes steps = products / squares;
    const Lanes gains = steps * products;
    for (int lane = 0; lane < kLanes; ++lane) {
      bestStep = gains[lane] > bestGain ? steps[lane] : bestStep;
      bestGain = larger(gains[lane], bestGain);
    }
  }
  return bestStep;
}

float inverseOrZero(float step) { return step == 0 ? 0 : 1 / step; }

uint16_t saturatedHalf(float value) { return floatToHalf(std::clamp(value, -kHalfMax, kHalfMax)); }

// `step` is the one that a reader will compute, with its rounding.
template <DType kType>
void chooseCodes(const float* __restrict values, float step, uint8_t* __restrict codes) {
  const float inverse = inverseOrZero(step);
  for (int i = 0; i < infoOf(kType).groupSize; ++i) {
    const float level = nearestLevel(values[i] * inverse, Search<kType>::kLowest, Search<kType>::kHighest);
    codes[i] = static_cast<uint8_t>(static_cast<int>(level) + infoOf(kType).offset);
  }
}

}  // namespace

template <DType kType>
void quantizeBlock(const float* values, IntegerBlock& block) {
  constexpr DTypeInfo kInfo = infoOf(kType);
  constexpr int kGroups = kInfo.blockSize / kInfo.groupSize;
  std::array<float, kInfo.blockSize> finite;
  for (int i = 0; i < kInfo.blockSize; ++i) {
    finite[i] = smaller(larger(std::isnan(values[i]) ? 0.0F : values[i], -kHuge), kHuge);
  }
  std::array<float, kGroups> steps;
  for (int group = 0; group < kGroups; ++group) steps[group] = fitStep<kType>(&finite[group * kInfo.groupSize]);

  if constexpr (kInfo.hasGroupScales()) {
    block.scale = saturatedHalf(peakOf<kGroups>(steps.data()) / INT8_MIN);
    const float inverse = inverseOrZero(halfToFloat(block.scale));
    for (int group = 0; group < kGroups; ++group) {
      block.groupScale[group] = static_cast<int8_t>(nearestLevel(steps[group] * inverse, INT8_MIN, INT8_MAX));
    }
  } else {
    block.scale = saturatedHalf(steps[0]);
    block.groupScale[0] = 1;
  }
  for (int group = 0; group < kGroups; ++group) {
    const float step = halfToFloat(block.scale) * static_cast<float>(block.groupScale[group]);
    chooseCodes<kType>(&finite[group * kInfo.groupSize], step, &block.code[group * kInfo.groupSize]);
  }
}

template void quantizeBlock<DType::kQ80>(const float*, IntegerBlock&);
template void quantizeBlock<DType::kQ40>(const float*, IntegerBlock&);
template void quantizeBlock<DType::kQ6K>(const float*, IntegerBlock&);

}  // namespace reprise
