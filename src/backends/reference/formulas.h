#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <span>
#include <vector>

#include "base/half.h"
#include "program/ops.h"

// The arithmetic that the reference's ops share, on plain rows.
namespace reprise::reference {

using Row = std::span<float>;
using ConstRow = std::span<const float>;

inline float dot(ConstRow a, ConstRow b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0F); }

inline float activate(Activation activation, float x) {
  if (activation == Activation::kSilu) return x / (1 + std::exp(-x));
  if (activation == Activation::kGeluTanh) return x / 2 * (1 + std::tanh(0.7978845608F * (x + 0.044715F * x * x * x)));
  if (activation == Activation::kGelu) return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<float>);
  if (activation == Activation::kSigmoid) return 1 / (1 + std::exp(-x));
  if (activation == Activation::kTanh) return std::tanh(x);
  if (activation == Activation::kReluSquared) return x < 0 ? 0 : x * x;
  return x;
}

inline void softmax(Row x) {
  const float largest = *std::ranges::max_element(x);
  for (float& value : x) value = std::exp(value - largest);
  const float sum = std::accumulate(x.begin(), x.end(), 0.0F);
  for (float& value : x) value /= sum;
}

// Adds one head's attention to `out`.
template <class KeyOf, class ValueOf>
void attend(ConstRow query, float scale, int64_t tokens, KeyOf keyOf, ValueOf valueOf, Row out) {
  std::vector<float> scores(tokens);
  for (int token = 0; token < tokens; ++token) scores[token] = scale * dot(query, keyOf(token));
  softmax(scores);
  for (int token = 0; token < tokens; ++token) {
    const ConstRow value = valueOf(token);
    for (size_t i = 0; i < out.size(); ++i) out[i] += scores[token] * value[i];
  }
}

inline void normalize(const Norm& norm, Row row) {
  const size_t size = norm.runLength();
  for (size_t start = 0; start < row.size(); start += size) {
    const Row x = row.subspan(start, size);
    if (norm.kind == Norm::Kind::kLayer) {
      const float mean = std::accumulate(x.begin(), x.end(), 0.0F) / static_cast<float>(size);
      for (float& value : x) value -= mean;
    }
    const float scale = 1 / std::sqrt(dot(x, x) / static_cast<float>(size) + norm.epsilon);
    for (size_t i = 0, term = start % norm.gain.size(); i < size; ++i, ++term) {
      x[i] = x[i] * scale * norm.gain[term] + (norm.bias.empty() ? 0 : norm.bias[term]);
    }
  }
}

// State is held as floats, rounded to what its type can hold.
inline void roundHead(KvType type, Row head) {
  if (type == KvType::kF16) {
    for (float& value : head) value = halfToFloat(floatToHalf(std::clamp(value, -kHalfMax, kHalfMax)));
  }
  for (size_t start = 0; type == KvType::kQ8 && start < head.size(); start += kKvBlock) {
    const Row block = head.subspan(start, std::min<size_t>(kKvBlock, head.size() - start));
    float largest = 0;
    for (const float value : block) largest = std::max(largest, std::abs(value));
    for (float& value : block) value = largest == 0 ? 0 : std::nearbyint(value * (127 / largest)) * (largest / 127);
  }
}

}  // namespace reprise::reference
