#pragma once

#include <cstdint>
#include <functional>

#include "pipeline/row_queue.h"
#include "reprise/pipeline.h"

namespace reprise::pipeline {

// The executor's end of a caller's channel. It never waits.
class ChannelEnd {
 public:
  explicit ChannelEnd(StreamChannel& channel) : state_(channel.state_.get()) {}
  bool operator==(const ChannelEnd&) const = default;

  // `changed` is called, with no lock held, after the caller has written, closed, or made room that was lacking.
  void watch(std::function<void()> changed) const;
  // Also ends the watch. False where that was done before.
  bool close() const;
  bool closed() const;

  // The number of rows that it took. A closed channel takes and drops them all.
  int64_t offer(const PortValue& rows) const;
  // Moves what fits. True once the channel is closed and empty.
  bool moveTo(RowQueue& queue) const;

 private:
  StreamChannel::State* state_;
};

}  // namespace reprise::pipeline
