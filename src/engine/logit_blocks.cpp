#include "engine/logit_blocks.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <limits>

#include "base/error.h"
#include "base/numbers.h"
#include "base/unaligned.h"

namespace reprise {
namespace {

// Every processor has vectors of this width, so these passes need no dispatch.
using Floats = float __attribute__((vector_size(16)));
using Bits = uint32_t __attribute__((vector_size(16)));
constexpr size_t kLanes = 4;

constexpr float kLowest = std::numeric_limits<float>::lowest();
// A million tokens below this exponent would together weigh less than the rounding of the best one.
constexpr float kLeastExponent = -32;

Floats load(const float* values) { return loadUnaligned<Floats>(values); }

Floats larger(Floats a, Floats b) { return a > b ? a : b; }

// e^x for x <= 0, as 2^n * e^r with a Taylor series in r. The relative error is below 3e-7.
Floats exponential(Floats x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  constexpr float kLog2E = 1.44269504F;
  constexpr float kLn2High = 0.693359375F;
  constexpr float kLn2Low = -2.12194440e-4F;
  const Floats rounded = x * kLog2E + kRounder;
  const Floats n = rounded - kRounder;
  const Floats r = x - n * kLn2High - n * kLn2Low;
  const Floats high = (1.0F / 24 + r * (1.0F / 120)) + r * r * (1.0F / 720);
  const Floats series = 1.0F + (r + r * r * ((0.5F + r * (1.0F / 6)) + r * r * high));
  const Bits scaled = std::bit_cast<Bits>(series) + (std::bit_cast<Bits>(rounded) << 23);
  return std::bit_cast<Floats>(scaled & std::bit_cast<Bits>(x >= kLeastExponent));
}

}  // namespace

void failForInfiniteLogits() {
  fail(ErrorKind::kInternal,
       "the model gave logits that are not finite. Its weights may be damaged, or it may need --kv f32.");
}

LogitBlocks::LogitBlocks(int vocabularySize)
    : maxima_(ceilDiv<size_t>(vocabularySize, kBlock)),
      ranked_(maxima_.size()),
      weights_(maxima_.size()),
      candidates_(vocabularySize) {}

std::span<const float> LogitBlocks::block(size_t index) const {
  return logits_.subspan(index * kBlock, std::min(kBlock, logits_.size() - index * kBlock));
}

const float* LogitBlocks::paddedBlock(size_t index) const {
  return index + 1 < maxima_.size() ? &logits_[index * kBlock] : tail_.data();
}

void LogitBlocks::scan(std::span<const float> logits) {
  logits_ = logits;
  tail_.fill(kLowest);
  std::ranges::copy(block(maxima_.size() - 1), tail_.begin());

  Bits broken{};
  max_ = kLowest;
  for (size_t index = 0; index < maxima_.size(); ++index) {
    const float* values = paddedBlock(index);
    Floats top = load(values);
    for (size_t i = 0; i < kBlock; i += 4 * kLanes) {
      const Floats a = load(values + i);
      const Floats b = load(values + i + kLanes);
      const Floats c = load(values + i + 2 * kLanes);
      const Floats d = load(values + i + 3 * kLanes);
      top = larger(top, larger(larger(a, b), larger(c, d)));
      // Zero times a number is zero, but zero times infinity or NaN is NaN.
      broken |= std::bit_cast<Bits>(0.0F * a * b * c * d);
    }
    maxima_[index] = std::max(std::max(top[0], top[1]), std::max(top[2], top[3]));
    max_ = std::max(max_, maxima_[index]);
  }
  if (std::bit_cast<float>(broken[0] | broken[1] | broken[2] | broken[3]) != 0) failForInfiniteLogits();
}

int32_t LogitBlocks::argmax() const {
  const size_t index = std::ranges::find(maxima_, max_) - maxima_.begin();
  return static_cast<int32_t>(std::ranges::find(block(index), max_) - logits_.begin());
}

std::span<Candidate> LogitBlocks::best(int count) {
  // The maxima of the `count` highest blocks are that many logits, so the least of them bounds the search.
  float floor = kLowest;
  if (count <= std::ssize(maxima_)) {
    ranked_ = maxima_;
    std::nth_element(ranked_.begin(), ranked_.begin() + count - 1, ranked_.end(), std::greater());
    floor = ranked_[count - 1];
  }
  const std::span<Candidate> found = atLeast(floor);
  std::nth_element(found.begin(), found.begin() + count - 1, found.end(), kLikelier);
  return found.first(count);
}

std::span<Candidate> LogitBlocks::atLeast(float floor) {
  candidates_.truncate(0);
  for (size_t index = 0; index < maxima_.size(); ++index) {
    if (maxima_[index] < floor) continue;
    for (const float& logit : block(index)) {
      if (logit >= floor) candidates_.push({static_cast<int32_t>(&logit - logits_.data()), logit});
    }
  }
  return candidates_.items();
}

float LogitBlocks::weight(float logit, float scale) const { return exponential(Floats{(logit - max_) * scale})[0]; }

double LogitBlocks::totalWeight(float scale) {
  double total = 0;
  for (size_t index = 0; index < maxima_.size(); ++index) {
    Floats sum{};
    if ((maxima_[index] - max_) * scale >= kLeastExponent) {
      const float* values = paddedBlock(index);
      for (size_t i = 0; i < kBlock; i += kLanes) sum += exponential((load(values + i) - max_) * scale);
    }
    weights_[index] = (sum[0] + sum[1]) + (sum[2] + sum[3]);
    total += weights_[index];
  }
  return total;
}

int32_t LogitBlocks::draw(float scale, double share) {
  double left = share * totalWeight(scale);
  for (size_t index = 0; index < weights_.size(); ++index) {
    if (left >= weights_[index]) {
      left -= weights_[index];
      continue;
    }
    for (const float& logit : block(index)) {
      left -= weight(logit, scale);
      if (left < 0) return static_cast<int32_t>(&logit - logits_.data());
    }
  }
  // Rounding can leave a sliver past the last token.
  return argmax();
}

}  // namespace reprise
