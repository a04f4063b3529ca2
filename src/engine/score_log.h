#pragma once

#include <cstddef>

#include "engine/reserved_array.h"
#include "engine/sampler.h"

namespace reprise {

// The scores of a run of tokens. One thread may read old ones while another appends.
class ScoreLog {
 public:
  ScoreLog(size_t tokens, size_t likeliest) : likeliest_(likeliest), entries_(tokens * (likeliest + 1)) {}

  void push(const TokenScore& score) {
    entries_.push({.logprob = score.logprob});
    entries_.append(score.likeliest);
  }

  TokenScore operator[](size_t token) const {
    const std::span<const TokenLogprob> own = entries_.slice(token * (likeliest_ + 1), (token + 1) * (likeliest_ + 1));
    return {own.front().logprob, own.subspan(1)};
  }

  size_t likeliest() const { return likeliest_; }

 private:
  size_t likeliest_;
  ReservedArray<TokenLogprob> entries_;
};

}  // namespace reprise
