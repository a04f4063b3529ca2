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
#include "program/step.h"

namespace reprise {

// A job under way. The caller's thread constructs it, with all the room that it can ever need; from then on it belongs
// to the engine's thread, and allocates nothing while it decodes.
class Sequence {
 public:
  // The job must have passed checkJob.
  Sequence(Job job, const StepLimits& limits, int vocabularySize);
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;

  const std::shared_ptr<Channel>& channel() const { return channel_; }
  const CacheRequest& request() const { return request_; }
  const std::optional<std::string>& saveAs() const { return job_.saveAs; }
  bool started() const { return startedAt_.has_value(); }
  bool running() const { return lease_.has_value(); }
  int generated() const { return request_.length() - request_.promptLength(); }
  bool ended() const { return ending_.reason != FinishReason::kNotFinished; }

  // Takes a lease, with all the state that the cache has of its tokens. False where it does not fit yet.
  bool start(ContextCacheManager& cache, int sparePages);

  // The rest is for a running sequence.
  int computed() const { return lease_->computed(); }
  int pending() const { return request_.length() - lease_->computed(); }
  bool decoding() const { return generated() > 0 && pending() == 1; }
  // Whether it needs the logits of every token that it computes.
  bool scoring() const { return job_.scorePrompt && generated() == 0; }
  // Finds room for the next `count` tokens. False where another sequence must first give some up.
  [[nodiscard]] bool prepare(int count) { return lease_->prepare(count); }
  // The rows of logits that those tokens need.
  int outputsFor(int count) const;
  void addTo(StepInputs& inputs, int count);
  // After that step. True once every token is computed: the time for `extend`, or else for `save`.
  bool advance();
  // Records how likely the prompt's token at `position` was. A pre-emption may bring a position again.
  void scorePrompt(int position, std::span<const float> logits, Sampler& sampler);
  // Picks the next token and sends it.
  void extend(std::span<const float> logits, Sampler& sampler);
  SavedPrompt save(ContextCacheManager& cache);

  // Leaves its state to the cache. Whatever is evicted before it starts again is computed again, to the same bits.
  void preempt();

  // The first reason stands. Readers learn of it on `close`.
  void end(FinishReason reason);
  // The same, but nothing more of its state is published, since that may be half written.
  void abort(const Error& error);
  void close();

 private:
  int32_t pick(std::span<const float> logits, Sampler& sampler);

  Stopwatch age_;
  Job job_;
  CacheRequest request_;
  std::optional<CacheLease> lease_;
  std::vector<std::span<const PageId>> pageTables_;
  std::shared_ptr<Channel> channel_;
  Channel::Ending ending_;
  int scored_ = 0;

  double queuedAt_ = 0;
  std::optional<double> startedAt_;
  std::optional<double> firstTokenAt_;
};

}  // namespace reprise
