#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>

#include "cache/cache_request.h"
#include "engine/reserved_array.h"
#include "engine/sampler.h"
#include "reprise/response.h"

namespace reprise {

// Carries one request's answer from the engine to its readers. It has room for the whole answer, so the engine never
// waits for a reader, and the lock guards only the counts.
class Channel {
 public:
  // A place in the answer.
  struct Mark {
    size_t tokens = 0;
    size_t textBytes = 0;
  };
  struct Ending {
    FinishReason reason = FinishReason::kNotFinished;
    std::optional<Error> error;
    RequestTiming timing;
    CacheExplanation cache;
  };
  struct Status {
    Mark written;
    Ending ending;

    bool finished() const { return ending.reason != FinishReason::kNotFinished; }
  };

  Channel(Mark capacity, size_t logprobsPerToken);

  // For the engine's thread.
  void append(const Sampler::Choice& choice, std::string_view text);
  void finish(const Ending& ending, std::string_view lastText);
  void setPrefilled(int tokens) { prefilled_ = tokens; }
  bool cancelled() const { return cancelled_; }

  // For any thread.
  void cancel() { cancelled_ = true; }
  int prefilled() const { return prefilled_; }
  Status status() const;
  // Returns once there are more than `tokens`, the request has ended, or the time is up.
  Status waitPast(size_t tokens, std::optional<std::chrono::milliseconds> timeout = {}) const;
  Status waitForEnd() const;

  // What a Status has counted never changes, and is read with no lock.
  std::span<const int32_t> tokens(Mark from, Mark to) const { return tokens_.slice(from.tokens, to.tokens); }
  std::string_view text(Mark from, Mark to) const;
  std::span<const TokenLogprob> logprobs(size_t token) const;
  bool hasLogprobs() const { return logprobsPerToken_ > 0; }

 private:
  size_t logprobsPerToken_;
  ReservedArray<int32_t> tokens_;
  ReservedArray<char> text_;
  ReservedArray<TokenLogprob> logprobs_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<int> prefilled_ = 0;

  mutable std::mutex mutex_;
  mutable std::condition_variable grew_;
  // Apart from `grew_`, so that a reader who wants only the result is not woken by every token.
  mutable std::condition_variable ended_;
  Status status_;
};

}  // namespace reprise
