#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "cache/cache_request.h"
#include "engine/scheduler.h"
#include "engine/sequence.h"
#include "engine/speculation/draft.h"
#include "program/backend.h"

namespace reprise {

struct Guess {
  int32_t token = 0;
  float confidence = 0;  // from 0 to 1. It need only rank guesses, since their real acceptance is measured
};

// Guesses at the tokens that a model will pick. No guess can change an answer.
// But for `makeState`, the engine's thread makes every call, and none may allocate during decode.
class Drafter {
 public:
  // State that lies in the target's own cache.
  struct Head {
    Executable* executable = nullptr;
    CacheLayout::Draft layout;
  };

  virtual ~Drafter() = default;

  virtual std::optional<Head> head() const { return std::nullopt; }

  // Null for a request that it cannot draft for.
  virtual std::unique_ptr<DraftState> makeState(const CacheRequest& request) const = 0;

  // Before a step's first `guess`. This is for work that a longer draft does not repeat, so it is no cost of guessing.
  virtual void catchUp(std::span<Sequence* const> /*sequences*/) {}

  // For each sequence, sets the token that may follow its `guesses()`, or leaves that entry empty. All have equally
  // many guesses, each of which came from the call before.
  virtual void guess(std::span<Sequence* const> sequences, std::span<std::optional<Guess>> guesses) = 0;

  // After every step of the target, once its tokens are picked and before its leases advance.
  virtual void observe(std::span<const Grant> /*batch*/, const Executable& /*target*/, bool /*guessesNext*/) {}
};

}  // namespace reprise
