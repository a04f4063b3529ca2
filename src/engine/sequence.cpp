#include "engine/sequence.h"

#include <algorithm>
#include <utility>

#include "base/numbers.h"

namespace reprise {

Sequence::Sequence(Job job, const StepLimits& limits, int vocabularySize, PagePool& pool)
    : job_(std::move(job)),
      promptLength_(static_cast<int>(job_.prompt.size())),
      maxLength_(promptLength_ + static_cast<int>(std::min<int64_t>(job_.maxTokens, limits.context - promptLength_))),
      pageSize_(limits.pageSize),
      tokens_(maxLength_),
      lease_(pool, ceilDiv(maxLength_, pageSize_)) {
  tokens_.append(std::exchange(job_.prompt, {}));
  const size_t room = maxLength_ - promptLength_;
  channel_ = std::make_shared<Channel>(Channel::Mark{room, job_.text ? room * job_.text->maxBytesPerToken() : 0},
                                       std::min(job_.sampling.numLogprobs, vocabularySize));
}

void Sequence::addTo(StepInputs& inputs, int count) {
  if (!startedAt_) startedAt_ = age_.seconds();
  const int end = computed_ + count;
  lease_.growTo(ceilDiv(end, pageSize_));
  inputs.add(tokens_.slice(computed_, end), computed_, lease_.pages(), end == length() ? 1 : 0);
}

bool Sequence::advance(int count) {
  computed_ += count;
  if (generated() == 0) channel_->setPrefilled(computed_);
  return computed_ == length();
}

void Sequence::extend(std::span<const float> logits, Sampler& sampler) {
  Sampler::Choice choice = sampler.sample(logits, job_.sampling, tokens_.items(), promptLength_);
  if (job_.thinking) {
    if (job_.thinking->mustClose()) choice.token = job_.thinking->closeTag;
    job_.thinking->observe(choice.token);
  }
  if (!firstTokenAt_) firstTokenAt_ = age_.seconds();
  tokens_.push(choice.token);

  const bool isEnd = std::ranges::find(job_.endTokens, choice.token) != job_.endTokens.end();
  channel_->append(choice, job_.text && !isEnd ? job_.text->push(choice.token) : "");
  if (isEnd) end(FinishReason::kEndId);
  if (job_.text && job_.text->stopped()) end(FinishReason::kStopWords);
  if (length() == maxLength_) end(FinishReason::kLength);
}

void Sequence::preempt() {
  lease_.release();
  computed_ = 0;
}

void Sequence::end(FinishReason reason, const std::optional<Error>& error) {
  if (ended()) return;
  const double now = age_.seconds();
  const double started = startedAt_.value_or(now);
  const double firstToken = firstTokenAt_.value_or(now);
  ending_ = {reason, error, {started, firstToken - started, now - firstToken}};
}

void Sequence::close() { channel_->finish(ending_, job_.text ? job_.text->finish() : ""); }

}  // namespace reprise
