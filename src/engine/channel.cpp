#include "engine/channel.h"

#include <algorithm>
#include <utility>

namespace reprise {

Channel::Channel(Mark capacity, size_t logprobsPerToken, size_t promptScores, std::function<void()> wake,
                 HiddenSize hidden)
    : tokens_(capacity.tokens),
      text_(capacity.textBytes),
      textEnds_(capacity.tokens),
      hidden_(static_cast<size_t>(hidden.rows) * hidden.width),
      hiddenWidth_(hidden.width),
      scores_(logprobsPerToken > 0 ? capacity.tokens : 0, logprobsPerToken),
      promptScores_(promptScores, logprobsPerToken),
      wake_(std::move(wake)) {}

void Channel::start(int reusedTokens) {
  reused_ = reusedTokens;
  queued_ = false;
}

void Channel::setHidden(int row, std::span<const float> values) {
  if (hidden_.size() != row * values.size()) return;
  hidden_.append(values);
  const std::lock_guard lock(mutex_);
  status_.hiddenRows = row + 1;
}

void Channel::append(int32_t token, std::string_view text) {
  tokens_.push(token);
  text_.append(text);
  textEnds_.push(text_.size());
  {
    const std::lock_guard lock(mutex_);
    status_.written = {tokens_.size(), text_.size()};
    if (wake_) wake_();
  }
  grew_.notify_all();
}

void Channel::finish(const Ending& ending, std::string_view lastText) {
  queued_ = false;
  text_.append(lastText);
  {
    const std::lock_guard lock(mutex_);
    status_ = {{tokens_.size(), text_.size()}, ending, status_.hiddenRows};
    if (wake_) wake_();
  }
  grew_.notify_all();
  ended_.notify_all();
}

void Channel::cancel() {
  cancelled_ = true;
  if (queued_ && earlyCancel_) *earlyCancel_ = true;
}

void Channel::abandon() {
  cancel();
  std::function<void()> wake;
  const std::lock_guard lock(mutex_);
  wake.swap(wake_);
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

std::string_view Channel::textOf(size_t token) const {
  const std::span<const size_t> ends = textEnds_.slice(0, token + 1);
  return text({.textBytes = token > 0 ? ends[token - 1] : 0}, {.textBytes = ends[token]});
}

}  // namespace reprise
