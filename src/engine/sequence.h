#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "base/stopwatch.h"
#include "engine/channel.h"
#include "engine/job.h"
#include "engine/page_pool.h"
#include "engine/reserved_array.h"
#include "engine/sampler.h"
#include "engine/scheduler.h"
#include "program/step.h"

namespace reprise {

// A job under way. The caller's thread constructs it, with all the room that it can ever need; from then on it belongs
// to the engine's thread, and allocates nothing.
class Sequence {
 public:
  // The job must have passed checkJob.
  Sequence(Job job, const StepLimits& limits, int vocabularySize, PagePool& pool);

  const std::shared_ptr<Channel>& channel() const { return channel_; }
  Demand demand() const { return {length(), computed_, maxLength_}; }
  int generated() const { return length() - promptLength_; }
  bool decoding() const { return generated() > 0 && computed_ + 1 == length(); }
  bool ended() const { return ending_.reason != FinishReason::kNotFinished; }

  // Adds the next `count` tokens to a step, and asks for logits if they are the last.
  void addTo(StepInputs& inputs, int count);
  // After that step. True if the step gave this sequence logits, for `extend`.
  bool advance(int count);
  // Picks the next token and sends it.
  void extend(std::span<const float> logits, Sampler& sampler);

  // Gives up the pages. Their state is computed again, to the same bits, when the sequence next runs.
  void preempt();

  // The first reason stands. Readers learn of it on `close`.
  void end(FinishReason reason, const std::optional<Error>& error = {});
  void close();

 private:
  int length() const { return static_cast<int>(tokens_.size()); }

  Job job_;
  int promptLength_;
  int maxLength_;
  int pageSize_;
  int computed_ = 0;
  ReservedArray<int32_t> tokens_;
  PageLease lease_;
  std::shared_ptr<Channel> channel_;
  Channel::Ending ending_;

  Stopwatch age_;
  std::optional<double> startedAt_;
  std::optional<double> firstTokenAt_;
};

}  // namespace reprise
