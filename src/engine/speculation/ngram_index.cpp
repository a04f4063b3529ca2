#include "engine/speculation/ngram_index.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace reprise {
namespace {

// So that a pair that fills the text costs no more than a rare one.
constexpr int kMostCandidates = 64;
constexpr int kUsualAnswer = 1024;

int matchLength(std::span<const int32_t> tokens, int next) {
  const int most = std::min(next, NgramIndex::kLongest);
  int length = 0;
  while (length < most && tokens[next - 1 - length] == tokens[tokens.size() - 1 - length]) ++length;
  return length;
}

}  // namespace

NgramIndex::NgramIndex(int promptLength, int maxLength)
    : buckets_(std::bit_floor(static_cast<uint32_t>(promptLength + kUsualAnswer))),
      table_((size_t{buckets_} + maxLength) * sizeof(int32_t)) {}

int32_t& NgramIndex::newest(std::span<const int32_t> tokens, int next) {
  const uint64_t pair = static_cast<uint64_t>(tokens[next - 2]) << 32 | static_cast<uint32_t>(tokens[next - 1]);
  return table_.as<int32_t>()[pair * 0x9E3779B97F4A7C15 >> (64 - std::countr_zero(buckets_))];
}

NgramIndex::Match NgramIndex::find(std::span<const int32_t> tokens) {
  const int end = static_cast<int>(tokens.size());
  if (end <= kShortest) return {};
  for (; indexed_ < end; ++indexed_) older(indexed_) = std::exchange(newest(tokens, indexed_), indexed_);

  Match best;
  const auto consider = [&](int next) {
    const int length = matchLength(tokens, next);
    if (length >= kShortest && length > best.length) best = {next, length};
  };
  int next = newest(tokens, end);
  for (int tried = 0; next > 0 && tried < kMostCandidates && best.length < kLongest; ++tried, next = older(next)) {
    consider(next);
  }
  // A quotation goes on from its source, however many newer places hide that in the chain.
  if (distance_ > 0) consider(end - distance_);
  if (best.length > 0) distance_ = end - best.next;
  return best;
}

}  // namespace reprise
