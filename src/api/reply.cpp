#include "api/reply.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/utf8.h"

namespace reprise {
namespace {

CacheReport reportOf(const CacheExplanation& cache) {
  return {.mode = cache.mode,
          .kind = cache.kind,
          .matchedTokens = cache.matchedTokens,
          .reusedTokens = cache.reusedTokens,
          .computedTokens = cache.computedTokens,
          .source = cache.source,
          .reason = describeReason(cache)};
}

std::vector<ToolCall> completeCalls(const std::vector<ToolCallDelta>& deltas) {
  std::vector<ToolCall> calls;
  ToolCall call;
  int32_t index = -1;
  for (const ToolCallDelta& delta : deltas) {
    if (std::exchange(index, delta.index) == delta.index) {
      call.arguments += delta.part.arguments;
    } else {
      call = delta.part;
    }
    if (delta.complete) calls.push_back(std::exchange(call, {}));
  }
  return calls;
}

}  // namespace

Reply::Reply(Tokenizer tokenizer, std::shared_ptr<const Question> question, std::shared_ptr<Channel> channel,
             const AnswerParser& parser)
    : tokenizer_(std::move(tokenizer)),
      question_(std::move(question)),
      channel_(std::move(channel)),
      freshParser_(parser),
      parser_(parser) {}

Reply::~Reply() { channel_->abandon(); }

StreamChunk Reply::read(Channel::Mark from, const Channel::Status& status, AnswerParser& parser) const {
  const std::span<const int32_t> tokens = channel_->tokens(from, status.written);
  StreamChunk chunk{.tokenIds = {tokens.begin(), tokens.end()}, .finishReason = status.ending.reason};
  parser.push(channel_->text(from, status.written), chunk);
  if (status.finished()) parser.finish(chunk);
  if (!channel_->hasLogprobs()) return chunk;
  for (size_t token = from.tokens; token < status.written.tokens; ++token) {
    std::vector<LogprobEntry>& entries = chunk.logprobs.emplace_back();
    for (const auto [id, logprob] : channel_->score(token).likeliest) {
      entries.push_back({id, logprob, std::string(tokenizer_.bytes(id))});
    }
  }
  return chunk;
}

StreamChunk Reply::next(std::optional<std::chrono::milliseconds> timeout) {
  std::unique_lock lock(mutex_);
  if (!timeout || timeout->count() > 0) {
    const size_t seen = taken_.tokens;
    // Waiting without the lock keeps one reader from holding up another's timeout.
    lock.unlock();
    channel_->waitPast(seen, timeout);
    lock.lock();
  }
  const Channel::Status status = channel_->status();
  if (std::exchange(drained_, status.finished())) return {.finishReason = status.ending.reason};
  return read(std::exchange(taken_, status.written), status, parser_);
}

bool Reply::nextText(size_t mostBytes, StreamChunk& chunk) {
  const std::lock_guard lock(mutex_);
  const Channel::Status status = channel_->status();
  const std::string_view all = channel_->text(taken_, status.written);
  size_t length = std::min(all.size(), mostBytes);
  while (length > 1 && length < all.size() && continuesCharacter(all[length])) --length;
  taken_.textBytes += length;
  const bool more = length < all.size();
  chunk.text.clear();
  chunk.reasoning.clear();
  chunk.finishReason = more ? FinishReason::kNotFinished : status.ending.reason;
  parser_.push(all.substr(0, length), chunk);
  if (!more && status.finished() && !std::exchange(drained_, true)) parser_.finish(chunk);
  return more;
}

GenerationResult Reply::result() const {
  const Channel::Status status = channel_->waitForEnd();
  AnswerParser parser = freshParser_;
  StreamChunk whole = read({}, status, parser);
  return {.outputIds = std::move(whole.tokenIds),
          .outputText = std::move(whole.text),
          .logprobs = std::move(whole.logprobs),
          .finishReason = whole.finishReason,
          .inputTokenCount = static_cast<int32_t>(question_->tokens.size()),
          .formattedRequest = question_->formatted,
          .timing = status.ending.timing,
          .cache = reportOf(status.ending.cache),
          .error = status.ending.error,
          .reasoningText = std::move(whole.reasoning),
          .toolCalls = completeCalls(whole.toolCalls),
          .speculation = status.ending.speculation};
}

PrefillProgress Reply::prefillProgress() const {
  return {channel_->prefilled(), static_cast<int32_t>(question_->tokens.size())};
}

std::string Reply::stopString() const {
  const std::optional<size_t> stop = channel_->status().ending.stopString;
  return stop ? question_->stopStrings[*stop] : "";
}

}  // namespace reprise
