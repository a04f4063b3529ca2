#pragma once

#include <cstdint>
#include <span>

#include "base/buffer.h"

namespace reprise {

// Finds where the end of a growing text stood before. Each pair of tokens has a chain of its places, newest first.
// It allocates nothing after construction, and takes memory only for the tokens that come.
class NgramIndex {
 public:
  static constexpr int kShortest = 2;
  static constexpr int kLongest = 32;

  struct Match {
    int next = 0;    // the position of the token that followed
    int length = 0;  // from kShortest to kLongest, or 0 where there is no match
  };

  NgramIndex(int promptLength, int maxLength);

  // The longest match, and of those the latest. `tokens` must go on from those of the last call.
  Match find(std::span<const int32_t> tokens);

 private:
  int32_t& newest(std::span<const int32_t> tokens, int next);
  int32_t& older(int next) { return table_.as<int32_t>()[buckets_ + next]; }

  uint32_t buckets_;
  Buffer table_;  // positions, where 0 ends a chain: one for each bucket, then one for each position
  int indexed_ = kShortest;
  int distance_ = 0;  // from the last match to the end of the text
};

}  // namespace reprise
