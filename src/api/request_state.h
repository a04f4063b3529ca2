#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

#include "engine/channel.h"
#include "reprise/runtime.h"
#include "text/tokenizer.h"

namespace reprise {

// The reader's end of a request. Strings and vectors are built here, on the reader's thread.
struct RequestHandle::State {
  explicit State(Tokenizer vocabulary) : tokenizer(std::move(vocabulary)) {}
  ~State() {
    if (channel) channel->cancel();
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  StreamChunk read(Channel::Mark from, const Channel::Status& status) const;
  StreamChunk next(std::optional<std::chrono::milliseconds> timeout);

  Tokenizer tokenizer;
  std::shared_ptr<Channel> channel;
  FormattedRequest formatted;
  int32_t promptTokens = 0;

  std::mutex mutex;
  Channel::Mark taken;  // by `next`
};

}  // namespace reprise
