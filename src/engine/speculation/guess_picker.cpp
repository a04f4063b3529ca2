#include "engine/speculation/guess_picker.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace reprise {

GuessPicker::GuessPicker(int draftVocabulary, int targetVocabulary, std::vector<int32_t> targetTokens)
    : sampler_(targetVocabulary), targetTokens_(std::move(targetTokens)) {
  std::vector<int32_t> same(std::min(draftVocabulary, targetVocabulary));
  std::iota(same.begin(), same.end(), 0);
  if (targetTokens_.empty()) targetTokens_ = same;
  if (targetTokens_ != same || draftVocabulary != targetVocabulary) spread_.assign(targetVocabulary, kForbiddenLogit);
}

uint64_t GuessPicker::scratchBytes(int targetVocabulary) {
  return Sampler::scratchBytes(targetVocabulary) + targetVocabulary * (sizeof(float) + sizeof(int32_t));
}

std::optional<Guess> GuessPicker::pick(std::span<const float> logits, const Sequence& sequence,
                                       std::span<const int32_t> earlier) {
  if (!spread_.empty()) {
    for (size_t i = 0; i < targetTokens_.size(); ++i) spread_[targetTokens_[i]] = logits[i];
    logits = spread_;
  }
  const CacheRequest& request = sequence.request();
  try {
    const int32_t token =
        sampler_.sample(logits, sequence.sampling(), request.tokens(), request.promptLength(), {}, earlier);
    return Guess{token, std::exp(sampler_.score(logits, token, 0).logprob)};
  } catch (const Error&) {
    // The target can answer without us.
    return std::nullopt;
  }
}

}  // namespace reprise
