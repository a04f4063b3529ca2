#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/reserved_array.h"

namespace reprise {

struct Candidate {
  int32_t id = 0;
  float logit = 0;
  float weight = 0;  // for the sampler to fill
};

// Ties go to the lower id.
inline constexpr auto kLikelier = [](const Candidate& a, const Candidate& b) {
  return a.logit > b.logit || (a.logit == b.logit && a.id < b.id);
};

[[noreturn]] void failForInfiniteLogits();

// A row of logits, cut into blocks. One vector pass finds each block's maximum, and searches then open only the few
// blocks that can hold what they want. A token's weight is exp((logit - max) * scale), its unnormalised probability.
class LogitBlocks {
 public:
  explicit LogitBlocks(int vocabularySize);

  // `logits` must outlive the queries. Throws if one is not finite.
  void scan(std::span<const float> logits);

  float max() const { return max_; }
  int32_t argmax() const;

  // Both are in no particular order, and valid until either is called again.
  std::span<Candidate> best(int count);
  std::span<Candidate> atLeast(float floor);

  float weight(float logit, float scale) const;
  double totalWeight(float scale);

  // The token at which the running sum of weights, in order of id, passes this share of the total.
  int32_t draw(float scale, double share);

 private:
  static constexpr size_t kBlock = 128;

  std::span<const float> block(size_t index) const;
  const float* paddedBlock(size_t index) const;

  std::span<const float> logits_;
  std::array<float, kBlock> tail_{};
  float max_ = 0;
  std::vector<float> maxima_;
  std::vector<float> ranked_;
  std::vector<float> weights_;
  ReservedArray<Candidate> candidates_;
};

}  // namespace reprise
