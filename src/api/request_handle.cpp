#include <span>
#include <string>
#include <utility>

#include "api/request_state.h"
#include "reprise/runtime.h"

namespace reprise {
namespace {

CacheReport reportOf(const CacheExplanation& cache) {
  CacheReport report{.matchedTokens = cache.matchedTokens,
                     .reusedTokens = cache.reusedTokens,
                     .computedTokens = cache.computedTokens,
                     .reason = describeReason(cache)};
  if (cache.mode == ReusePlanMode::kHybrid) report.mode = CacheReport::Mode::kHybrid;
  if (cache.kind == ReusePlanKind::kStandard) report.kind = CacheReport::Kind::kStandard;
  if (cache.kind == ReusePlanKind::kFullInputRewind) report.kind = CacheReport::Kind::kFullInputRewind;
  if (cache.source == ReuseSource::kMemory) report.source = CacheReport::Source::kMemory;
  if (cache.source == ReuseSource::kDisk) report.source = CacheReport::Source::kDisk;
  return report;
}

}  // namespace

StreamChunk RequestHandle::State::read(Channel::Mark from, const Channel::Status& status) const {
  const std::span<const int32_t> tokens = channel->tokens(from, status.written);
  StreamChunk chunk{.tokenIds = {tokens.begin(), tokens.end()},
                    .text = std::string(channel->text(from, status.written)),
                    .finishReason = status.ending.reason};
  if (!channel->hasLogprobs()) return chunk;
  for (size_t token = from.tokens; token < status.written.tokens; ++token) {
    std::vector<LogprobEntry>& entries = chunk.logprobs.emplace_back();
    for (const auto [id, logprob] : channel->logprobs(token)) {
      entries.push_back({id, logprob, std::string(tokenizer.bytes(id))});
    }
  }
  return chunk;
}

StreamChunk RequestHandle::State::next(std::optional<std::chrono::milliseconds> timeout) {
  std::unique_lock lock(mutex);
  const size_t seen = taken.tokens;
  // Waiting without the lock keeps one reader from holding up another's timeout.
  lock.unlock();
  channel->waitPast(seen, timeout);
  lock.lock();
  const Channel::Status status = channel->status();
  return read(std::exchange(taken, status.written), status);
}

RequestHandle::RequestHandle(std::unique_ptr<State> state) : state_(std::move(state)) {}
RequestHandle::RequestHandle(RequestHandle&& other) noexcept = default;
RequestHandle& RequestHandle::operator=(RequestHandle&& other) noexcept = default;
RequestHandle::~RequestHandle() = default;

StreamChunk RequestHandle::next() { return state_->next(std::nullopt); }

StreamChunk RequestHandle::next(std::chrono::milliseconds timeout) { return state_->next(timeout); }

GenerationResult RequestHandle::result() const {
  const Channel::Status status = state_->channel->waitForEnd();
  StreamChunk whole = state_->read({}, status);
  return {.outputIds = std::move(whole.tokenIds),
          .outputText = std::move(whole.text),
          .logprobs = std::move(whole.logprobs),
          .finishReason = whole.finishReason,
          .inputTokenCount = state_->promptTokens,
          .formattedRequest = state_->formatted,
          .timing = status.ending.timing,
          .cache = reportOf(status.ending.cache),
          .error = status.ending.error};
}

void RequestHandle::cancel() { state_->channel->cancel(); }

bool RequestHandle::finished() const { return state_->channel->status().finished(); }

PrefillProgress RequestHandle::prefillProgress() const { return {state_->channel->prefilled(), state_->promptTokens}; }

}  // namespace reprise
