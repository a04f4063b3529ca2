#include "engine/channel.h"

#include <algorithm>

namespace reprise {

Channel::Channel(Mark capacity, size_t logprobsPerToken)
    : logprobsPerToken_(logprobsPerToken),
      tokens_(capacity.tokens),
      text_(capacity.textBytes),
      logprobs_(capacity.tokens * logprobsPerToken) {}

void Channel::append(const Sampler::Choice& choice, std::string_view text) {
  tokens_.push(choice.token);
  logprobs_.append(choice.logprobs);
  text_.append(text);
  {
    const std::lock_guard lock(mutex_);
    status_.written = {tokens_.size(), text_.size()};
  }
  grew_.notify_all();
}

void Channel::finish(const Ending& ending, std::string_view lastText) {
  text_.append(lastText);
  {
    const std::lock_guard lock(mutex_);
    status_ = {{tokens_.size(), text_.size()}, ending};
  }
  grew_.notify_all();
  ended_.notify_all();
}

Channel::Status Channel::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

Channel::Status Channel::waitPast(size_t tokens, std::optional<std::chrono::milliseconds> timeout) const {
  // The clock counts nanoseconds, which milliseconds::max() would overflow.
  constexpr std::chrono::milliseconds kLongestWait = std::chrono::years(100);
  std::unique_lock lock(mutex_);
  grew_.wait_for(lock, std::clamp(timeout.value_or(kLongestWait), {}, kLongestWait),
                 [&] { return status_.written.tokens > tokens || status_.finished(); });
  return status_;
}

Channel::Status Channel::waitForEnd() const {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [&] { return status_.finished(); });
  return status_;
}

std::string_view Channel::text(Mark from, Mark to) const {
  const std::span<const char> bytes = text_.slice(from.textBytes, to.textBytes);
  return {bytes.data(), bytes.size()};
}

std::span<const TokenLogprob> Channel::logprobs(size_t token) const {
  return logprobs_.slice(token * logprobsPerToken_, (token + 1) * logprobsPerToken_);
}

}  // namespace reprise
