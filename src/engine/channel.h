#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "cache/cache_request.h"
#include "engine/reserved_array.h"
#include "engine/score_log.h"
#include "program/backend.h"
#include "reprise/response.h"

namespace reprise {

struct HiddenSize {
  int rows = 0;
  int width = 0;
};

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
    std::optional<size_t> stopString;  // its place in the request's list
    SpeculationReport speculation;
  };
  struct Status {
    Mark written;
    Ending ending;
    int hiddenRows = 0;

    bool finished() const { return ending.reason != FinishReason::kNotFinished; }
  };

  // `wake` is called on the engine's thread after each token and at the end, and must not call the channel.
  explicit Channel(Mark capacity, size_t logprobsPerToken = 0, size_t promptScores = 0, std::function<void()> wake = {},
                   HiddenSize hidden = {});

  // Before another thread has the channel. A cancel raises `flag` until the request starts, so that the engine need not
  // look through its whole queue in every step.
  void raiseOnEarlyCancel(std::shared_ptr<std::atomic<bool>> flag) { earlyCancel_ = std::move(flag); }

  // For the engine's thread. A token's score comes before the token, and the prompt's before all.
  void addPromptScore(const TokenScore& score) { promptScores_.push(score); }
  void addScore(const TokenScore& score) { scores_.push(score); }
  // The hidden rows, too, come before all tokens. A pre-emption may bring one again.
  void setHidden(int row, std::span<const float> values);
  void append(int32_t token, std::string_view text);
  void finish(const Ending& ending, std::string_view lastText);
  void start(int reusedTokens);
  void setPrefilled(int tokens) { prefilled_ = tokens; }
  bool cancelled() const { return cancelled_; }

  // For any thread.
  void cancel();
  // Cancels, and once it returns `wake` is never called again.
  void abandon();
  int prefilled() const { return prefilled_; }
  // Of the prompt's tokens. It is final before the first token comes.
  int reused() const { return reused_; }
  Status status() const;
  // Returns once there are more than `tokens`, the request has ended, or the time is up.
  Status waitPast(size_t tokens, std::optional<std::chrono::milliseconds> timeout = {}) const;
  Status waitForEnd() const;

  // What a Status has counted never changes, and is read with no lock.
  std::span<const int32_t> tokens(Mark from, Mark to) const { return tokens_.slice(from.tokens, to.tokens); }
  std::string_view text(Mark from, Mark to) const;
  // What came with one token.
  std::string_view textOf(size_t token) const;
  ValueRows hidden() const { return {hidden_.slice(0, 0).data(), hiddenWidth_, hiddenWidth_}; }
  size_t tokenCapacity() const { return tokens_.capacity(); }
  TokenScore score(size_t token) const { return scores_[token]; }
  // The prompt's first token has none.
  TokenScore promptScore(size_t token) const { return promptScores_[token - 1]; }
  bool hasLogprobs() const { return scores_.likeliest() > 0; }

 private:
  ReservedArray<int32_t> tokens_;
  ReservedArray<char> text_;
  ReservedArray<size_t> textEnds_;  // after each token
  ReservedArray<float> hidden_;
  int hiddenWidth_;
  ScoreLog scores_;
  ScoreLog promptScores_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> queued_ = true;
  std::shared_ptr<std::atomic<bool>> earlyCancel_;
  std::atomic<int> prefilled_ = 0;
  std::atomic<int> reused_ = 0;

  mutable std::mutex mutex_;
  mutable std::condition_variable grew_;
  // Apart from `grew_`, so that a reader who wants only the result is not woken by every token.
  mutable std::condition_variable ended_;
  Status status_;
  std::function<void()> wake_;
};

}  // namespace reprise
