#include "text/answer_parser.h"

#include <utility>

namespace reprise {

AnswerParser::AnswerParser(ThoughtTags tags, ThoughtStart start, bool separate, std::optional<CallReader> calls)
    : splitter_(std::in_place, std::move(tags), start, !separate), separate_(separate), calls_(std::move(calls)) {}

void AnswerParser::push(std::string_view text, StreamChunk& chunk) {
  if (!splitter_) {
    chunk.text += text;
    return;
  }
  for (const char byte : text) {
    splitter_->push(byte, thoughts_, answer_);
    handOn(chunk);
  }
}

void AnswerParser::finish(StreamChunk& chunk) {
  if (!splitter_) return;
  splitter_->finish(thoughts_, answer_);
  handOn(chunk);
  if (calls_) calls_->finish(chunk);
}

bool AnswerParser::thinking() const {
  using Phase = ThoughtSplitter::Phase;
  return splitter_ && (splitter_->phase() == Phase::kThinking || splitter_->phase() == Phase::kGap);
}

void AnswerParser::handOn(StreamChunk& chunk) {
  appendUnmarked(thoughts_, separate_ ? chunk.reasoning : chunk.text);
  if (calls_) {
    for (const char byte : answer_) calls_->push(byte, chunk);
  } else {
    appendUnmarked(answer_, chunk.text);
  }
  thoughts_.clear();
  answer_.clear();
}

}  // namespace reprise
