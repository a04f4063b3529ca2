#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/sampler.h"
#include "engine/speculation/drafter.h"

namespace reprise {

// Picks from a drafter's logits with the request's own settings and random numbers. So the closer those logits are to
// the target's, the likelier the same token, also when sampling.
class GuessPicker {
 public:
  // See BoundDraft::targetTokens.
  GuessPicker(int draftVocabulary, int targetVocabulary, std::vector<int32_t> targetTokens);
  static uint64_t scratchBytes(int targetVocabulary);

  // The token after the sequence's own and `earlier`. Nothing where the logits are not finite.
  std::optional<Guess> pick(std::span<const float> logits, const Sequence& sequence, std::span<const int32_t> earlier);

 private:
  Sampler sampler_;
  std::vector<int32_t> targetTokens_;
  std::vector<float> spread_;  // the logits at the target's ids; empty where they need no moving
};

}  // namespace reprise
