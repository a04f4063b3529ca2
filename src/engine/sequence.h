#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/stopwatch.h"
#include "cache/context_cache_manager.h"
#include "engine/channel.h"
#include "engine/job.h"
#include "engine/sampler.h"
#include "engine/speculation/draft.h"
#include "program/backend.h"
#include "program/step.h"

namespace reprise {

// A job under way. The caller's thread constructs it, with all the room that it can ever need; from then on it belongs
// to the engine's thread, and allocates nothing while it decodes.
class Sequence {
 public:
  // The job must have passed checkJob.
  Sequence(Job job, const StepLimits& limits, int vocabularySize, int hiddenWidth = 0);
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;

  const std::shared_ptr<Channel>& channel() const { return channel_; }
  const CacheRequest& request() const { return request_; }
  const std::optional<std::string>& saveAs() const { return job_.saveAs; }
  const SamplingParams& sampling() const { return job_.sampling; }
  Draft& draft() { return draft_; }
  const SpeculationReport& speculation() const { return speculation_; }
  AdapterId adapter() const { return job_.adapter; }
  const Attachments& attachments() const { return job_.attachments; }
  const MultimodalMetrics& media() const { return job_.media; }

  bool started() const { return startedAt_.has_value(); }
  bool running() const { return lease_.has_value(); }
  int generated() const { return request_.length() - request_.promptLength(); }
  bool ended() const { return ending_.reason != FinishReason::kNotFinished; }
  bool answering() const { return generated() > 0 && !ended(); }

  // Takes a lease, with all the state that the cache has of its tokens. False where it does not fit yet.
  bool start(ContextCacheManager& cache, int sparePages);

  // The rest is for a running sequence.
  CacheLease& lease() { return *lease_; }
  int computed() const { return lease_->computed(); }
  int pending() const { return request_.length() - lease_->computed(); }
  bool decoding() const { return generated() > 0 && pending() == 1; }
  // Whether it needs the logits of every token that it computes.
  bool scoring() const { return job_.scorePrompt && generated() == 0; }
  // The runs of attachments' tokens that it has yet to compute.
  std::span<const AttachmentRun> pendingAttachments() const { return job_.attachments.runsFrom(computed()); }
  // The one among the next `count` tokens, or null. The scheduler grants no more.
  const AttachmentRun* attachmentWithin(int count) const;

  // Finds room for the next `count` tokens. False where another sequence must first give some up.
  [[nodiscard]] bool prepare(int count) { return lease_->prepare(count); }
  // Has a prepared decode also run a guess at the token after those so far. False where that has no room or no use.
  [[nodiscard]] bool addGuess(int32_t token);
  std::span<const int32_t> guesses() const { return std::span(run_).subspan(1); }
  // The rows of logits that those tokens and guesses need.
  int outputsFor(int count) const;
  // `features` are those of attachmentWithin(count), and must last until the step has run.
  void addTo(StepInputs& inputs, int count, const ValueRows& features);
  // After that step, whose logits for it start at `firstOutput`. Once every token is computed, it picks the next and
  // sends it, and goes on for as long as it picks what was guessed.
  void deliver(int count, const Logits& logits, int firstOutput, Sampler& sampler);
  // After that step too, in which its tokens start at `firstRow`.
  void keepHidden(int count, const Executable& executable, int firstRow);
  // Before such a step: has the device pick from its rows, if the job lets it.
  void orderPicks(TokenPicker& picker, int count, int firstOutput);
  // Those whose state is to stay.
  int keptGuesses() const { return keptGuesses_; }
  // Ends the step.
  void advance();
  SavedPrompt save(ContextCacheManager& cache);

  // Leaves its state to the cache. Whatever is evicted before it starts again is computed again, to the same bits.
  void preempt();

  // The first reason stands. Readers learn of it on `close`.
  void end(FinishReason reason);
  // The same, but nothing more of its state is published, since that may be half written.
  void abort(const Error& error);
  void close();

 private:
  void addAttachment(StepInputs& inputs, int count, const ValueRows& features) const;
  void scorePrompt(int position, std::span<const float> logits, Sampler& sampler);
  void verify(const Logits& logits, int firstOutput, Sampler& sampler);
  bool scoresOnDevice() const;
  int32_t pick(const Logits& logits, int output, Sampler& sampler);
  void extend(const Logits& logits, int output, Sampler& sampler);
  bool isEndToken(int32_t token) const;

  Stopwatch age_;
  Job job_;
  CacheRequest request_;
  std::optional<CacheLease> lease_;
  std::vector<std::span<const PageId>> pageTables_;
  std::shared_ptr<Channel> channel_;
  Channel::Ending ending_;
  int scored_ = 0;
  const TokenPicker* picker_ = nullptr;  // null where the host picks

  Draft draft_;
  std::vector<int32_t> run_;  // of a step with guesses: the last token, then those
  int keptGuesses_ = 0;
  SpeculationReport speculation_;

  double queuedAt_ = 0;
  std::optional<double> startedAt_;
  std::optional<double> firstTokenAt_;
};

}  // namespace reprise
