#include "api/answer_feed.h"

namespace reprise {

using pipeline::PortKind;
using pipeline::PortValue;

AnswerFeed::AnswerFeed(const Reply& reply)
    : channel_(reply.channel()), parser_(reply.freshParser()), tokens_(channel_->tokenCapacity()) {
  const auto& [tokens, formatted, stops, attachments] = reply.question();
  prompt_.reserve(tokens.size());
  for (int position = 0; position < std::ssize(tokens); ++position) {
    const std::span<const AttachmentRun> later = attachments.runsFrom(position);
    const bool attached = !later.empty() && later.front().first <= position;
    prompt_.push_back({tokens[position], attachments.rotaryPosition(position), attached ? 1 : 0});
  }
  constexpr size_t kTokenBytes = 1024;
  chunk_.text.reserve(kTokenBytes);
  chunk_.reasoning.reserve(kTokenBytes);
}

void AnswerFeed::update() {
  status_ = channel_->status();
  for (; sorted_ + 1 < status_.written.tokens; ++sorted_) sort(sorted_);
  // What still waits is the start of a character or a tag that never came, unless it was that of a stop string.
  if (status_.finished() && status_.ending.reason != FinishReason::kStopWords && !parser_.thinking()) {
    shown_ = tokens_.size();
  }
}

void AnswerFeed::sort(size_t token) {
  if (calling_) return;
  const std::string_view text = channel_->textOf(token);
  chunk_.text.clear();
  chunk_.reasoning.clear();
  const bool wasThinking = parser_.thinking();
  parser_.push(text, chunk_);
  calling_ = !chunk_.toolCalls.empty();
  tokens_.push(channel_->tokens({token}, {token + 1}).front());
  if (!chunk_.text.empty() && !calling_) shown_ = tokens_.size();
  if (calling_ || (!text.empty() && (wasThinking || parser_.thinking()))) tokens_.truncate(shown_);
}

PortValue AnswerFeed::prompt() const {
  return {prompt_.data(), {std::ssize(prompt_), pipeline::PromptRow::kFields}, PortKind::kCodec, sizeof(int32_t)};
}

PortValue AnswerFeed::hidden() const {
  const bool complete = status_.written.tokens > 0;
  const ValueRows rows = channel_->hidden();
  return {rows.data, {complete ? status_.hiddenRows : 0, rows.width}, PortKind::kHidden, sizeof(float), complete};
}

PortValue AnswerFeed::tokens() const {
  return {tokens_.slice(0, shown_).data(),
          {static_cast<int64_t>(shown_)},
          PortKind::kCodec,
          sizeof(int32_t),
          status_.finished()};
}

}  // namespace reprise
