#include "engine/sequence.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/log.h"
#include "engine/speculation/draft_spec.h"

namespace reprise {
namespace {

int maxLengthOf(const Job& job, int context) {
  const int prompt = static_cast<int>(job.prompt.size());
  return prompt + (job.saveAs ? 0 : static_cast<int>(std::min<int64_t>(job.maxTokens, context - prompt)));
}

CacheRequestOptions cacheOptionsOf(const Job& job) {
  CacheRequestOptions options = job.cache;
  int known = job.knownHidden.rows;
  for (const AttachmentRun& run : job.attachments.runs()) {
    known -= run.count;
    if (job.keepsHidden && known < 0) options.reuseLimit = std::min(options.reuseLimit, run.first);
  }
  if (job.scorePrompt) options.reuseLimit = 0;
  return options;
}

}  // namespace

Sequence::Sequence(Job job, const StepLimits& limits, int vocabularySize, int hiddenWidth)
    : job_(std::move(job)),
      request_(cacheOptionsOf(job_), job_.prompt, maxLengthOf(job_, limits.context), limits.pageSize),
      pageTables_(limits.pages.size()) {
  job_.prompt = std::vector<int32_t>();
  const size_t room = request_.maxLength() - request_.promptLength();
  channel_ = std::make_shared<Channel>(Channel::Mark{room, job_.text ? room * job_.text->maxBytesPerToken() : 0},
                                       std::min(job_.sampling.numLogprobs, vocabularySize),
                                       job_.scorePrompt ? request_.promptLength() : 0, std::move(job_.wake),
                                       HiddenSize{job_.attachments.tokenCount(), hiddenWidth});
  const KnownHidden known = std::exchange(job_.knownHidden, {});
  for (int row = 0; row < known.rows; ++row) channel_->setHidden(row, known.channel->hidden()[row]);
  run_.reserve(1 + kMaxDraftTokens);
  run_.resize(1);
  queuedAt_ = age_.seconds();
}

bool Sequence::start(ContextCacheManager& cache, int sparePages) {
  // Reading state from disk is part of the prefill, not of the wait.
  const double now = age_.seconds();
  lease_ = cache.acquire(request_, sparePages);
  if (!lease_) return false;
  if (!startedAt_) startedAt_ = now;
  channel_->start(request_.explanation().reusedTokens);
  if (generated() == 0) channel_->setPrefilled(lease_->computed());
  return true;
}

bool Sequence::addGuess(int32_t token) {
  const int count = static_cast<int>(guesses().size()) + 1;
  // Nothing is picked after an end token, so its row would be wasted.
  if (isEndToken(token) || lease_->guess(count) < count) return false;
  run_.front() = request_.tokens().back();
  run_.push_back(token);
  return true;
}

int Sequence::outputsFor(int count) const {
  if (scoring()) return count;
  return count == pending() && !saveAs() ? static_cast<int>(run_.size()) : 0;
}

const AttachmentRun* Sequence::attachmentWithin(int count) const {
  const std::span<const AttachmentRun> runs = pendingAttachments();
  return !runs.empty() && runs.front().first < computed() + count ? &runs.front() : nullptr;
}

void Sequence::addTo(StepInputs& inputs, int count, const ValueRows& features) {
  for (size_t group = 0; group < pageTables_.size(); ++group) {
    pageTables_[group] = lease_->pages(static_cast<int>(group));
  }
  const int first = lease_->computed();
  const std::span<const int32_t> tokens = guesses().empty() ? request_.tokens().subspan(first, count) : run_;
  inputs.add(tokens, first, {pageTables_, SlotId{lease_->slot()}, job_.adapter, job_.attachments.shiftAt(first)},
             outputsFor(count));
  for (const SnapshotOrder& order : lease_->snapshots()) inputs.snapshot(order.length, SlotId{order.slot});
  addAttachment(inputs, count, features);
}

void Sequence::addAttachment(StepInputs& inputs, int count, const ValueRows& features) const {
  const AttachmentRun* run = attachmentWithin(count);
  if (run == nullptr) return;
  const int firstRow = inputs.sequences().back().firstRow;
  for (int position = std::max(computed(), run->first); position < computed() + count; ++position) {
    const int row = firstRow + position - computed();
    inputs.setRotaryPosition(row, job_.attachments.rotaryPosition(position));
    if (position < run->end()) inputs.setFeatures(row, features[position - run->first]);
  }
}

void Sequence::keepHidden(int count, const Executable& executable, int firstRow) {
  const AttachmentRun* run = attachmentWithin(count);
  if (!job_.keepsHidden || run == nullptr) return;
  int before = 0;
  for (const AttachmentRun& earlier : std::span(job_.attachments.runs().data(), run)) before += earlier.count;
  const ValueRows rows = executable.exposed(*job_.keepsHidden);
  for (int position = std::max(computed(), run->first); position < std::min(computed() + count, run->end());
       ++position) {
    channel_->setHidden(before + position - run->first, rows[firstRow + position - computed()]);
  }
}

void Sequence::deliver(int count, const Logits& logits, int firstOutput, Sampler& sampler) {
  const int end = computed() + count;
  if (generated() == 0) channel_->setPrefilled(end);
  if (scoring()) {
    for (int position = computed() + 1; position <= std::min(end, request_.length() - 1); ++position) {
      scorePrompt(position, logits[firstOutput++], sampler);
    }
  }
  if (end == request_.length() && !saveAs()) verify(logits, firstOutput, sampler);
}

// Each token is picked just as without speculation. A guess only decides whether the next row's logits are of use.
void Sequence::verify(const Logits& logits, int firstOutput, Sampler& sampler) {
  speculation_.steps += guesses().empty() ? 0 : 1;
  speculation_.drafted += std::ssize(guesses());
  extend(logits, firstOutput, sampler);
  for (const int32_t guess : guesses()) {
    if (guess != request_.tokens().back()) return;
    ++speculation_.accepted;
    if (ended()) return;
    extend(logits, firstOutput + ++keptGuesses_, sampler);
  }
}

void Sequence::advance() {
  run_.resize(1);
  lease_->advance(std::exchange(keptGuesses_, 0));
}

// A pre-emption may bring a position again.
void Sequence::scorePrompt(int position, std::span<const float> logits, Sampler& sampler) {
  if (position <= scored_) return;
  channel_->addPromptScore(sampler.score(logits, request_.tokens()[position], job_.sampling.numLogprobs));
  scored_ = position;
}

// A budget may force a token, whose score only the logits have.
bool Sequence::scoresOnDevice() const {
  return picker_ != nullptr && job_.sampling.numLogprobs <= kMaxPickedLogprobs && !job_.thinking;
}

void Sequence::orderPicks(TokenPicker& picker, int count, int firstOutput) {
  if (!job_.sampling.onDevice || count < pending() || saveAs()) return;
  picker_ = &picker;
  const int rows = static_cast<int>(run_.size());
  for (int row = 0; row < rows; ++row) {
    PickOrder order = pickOrderOf(job_.sampling, request_.length() + row);
    order.logprobs = scoresOnDevice() ? job_.sampling.numLogprobs : 0;
    order.keepsLogits = order.logprobs < job_.sampling.numLogprobs;
    picker.order(firstOutput + outputsFor(count) - rows + row, order);
  }
}

int32_t Sequence::pick(const Logits& logits, int output, Sampler& sampler) {
  if (job_.thinking && job_.thinking->mustClose()) return job_.thinking->closeTag;
  if (picker_ != nullptr) return tokenOf(picker_->picked(output));
  return sampler.sample(logits[output], job_.sampling, request_.tokens(), request_.promptLength(),
                        job_.constraint ? job_.constraint->allowed() : std::span<const uint32_t>());
}

void Sequence::extend(const Logits& logits, int output, Sampler& sampler) {
  const int32_t token = pick(logits, output, sampler);
  if (job_.thinking) job_.thinking->observe(token);
  if (job_.constraint) job_.constraint->accept(token);
  if (const int count = job_.sampling.numLogprobs; count > 0) {
    channel_->addScore(scoresOnDevice() ? sampler.score(picker_->picked(output), count)
                                        : sampler.score(logits[output], token, count));
  }
  if (!firstTokenAt_) firstTokenAt_ = age_.seconds();
  request_.append(token);

  const bool isEnd = isEndToken(token);
  channel_->append(token, job_.text && !isEnd ? job_.text->push(token) : "");
  if (isEnd) end(FinishReason::kEndId);
  if (job_.text && job_.text->stop()) end(FinishReason::kStopWords);
  if (job_.constraint && job_.constraint->finished()) end(FinishReason::kEndId);
  if (request_.length() == request_.maxLength()) end(FinishReason::kLength);
}

bool Sequence::isEndToken(int32_t token) const { return std::ranges::count(job_.endTokens, token) > 0; }

SavedPrompt Sequence::save(ContextCacheManager& cache) {
  SavedPrompt saved = cache.save(*std::exchange(lease_, std::nullopt), *saveAs());
  end(FinishReason::kLength);
  return saved;
}

void Sequence::preempt() {
  std::exchange(lease_, std::nullopt)->interrupt();
  if (draft_.state) draft_.state->pause();
}

void Sequence::end(FinishReason reason) {
  if (ended()) return;
  const double now = age_.seconds();
  const double started = startedAt_.value_or(now);
  const double firstToken = firstTokenAt_.value_or(now);
  ending_ = {.reason = reason,
             .timing = {.queueSeconds = started - queuedAt_,
                        .prefillSeconds = firstToken - started,
                        .generationSeconds = now - firstToken,
                        .promptSeconds = job_.secondsToMake + queuedAt_},
             .cache = request_.explanation(),
             .stopString = job_.text ? job_.text->stop() : std::nullopt};
}

void Sequence::abort(const Error& error) {
  lease_.reset();
  draft_.state.reset();
  if (ended()) return;
  end(FinishReason::kError);
  ending_.error = error;
}

void Sequence::close() {
  if (std::optional<CacheLease> lease = std::exchange(lease_, std::nullopt)) {
    try {
      ending_.reason == FinishReason::kCancelled ? lease->interrupt() : lease->finish();
      if (draft_.state) draft_.state->pause();
    } catch (const std::exception& error) {
      logWarning("a request's state could not be cached: {}", error.what());
    }
  }
  ending_.speculation = speculation_;
  channel_->finish(ending_, job_.text ? job_.text->finish() : "");
}

}  // namespace reprise
