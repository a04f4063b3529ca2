#pragma once

#include <algorithm>
#include <cmath>
#include <span>

namespace reprise::testing {

// Infinite where the sizes differ, where there is nothing to compare, or where a value is not finite.
inline float largestDifference(std::span<const float> actual, std::span<const float> expected) {
  if (actual.size() != expected.size() || actual.empty()) return INFINITY;
  float largest = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const float difference = std::abs(actual[i] - expected[i]);
    largest = std::isnan(difference) ? INFINITY : std::max(largest, difference);
  }
  return largest;
}

}  // namespace reprise::testing
