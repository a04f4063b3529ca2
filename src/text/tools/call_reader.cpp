#include "text/tools/call_reader.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/ascii.h"
#include "base/hash.h"

namespace reprise {
namespace {

constexpr size_t kIdDigits = 24;

}  // namespace

CallReader::CallReader(CallFormat format, CallableTools tools, Calls calls, std::string idSeed)
    : format_(std::move(format)),
      tools_(std::move(tools)),
      calls_(calls),
      idSeed_(std::move(idSeed)),
      trigger_(format_.trigger) {
  if (calls == Calls::kAnywhere) return;
  phase_ = Phase::kBeforeName;
  expected_ = format_.trigger + format_.beforeName;
}

void CallReader::push(char byte, StreamChunk& chunk) {
  if (phase_ == Phase::kText) return pushText(byte, chunk);
  if (phase_ == Phase::kOnlyText) return appendUnmarked({&byte, 1}, chunk.text);
  if (phase_ == Phase::kDone) return;
  if (phase_ == Phase::kArguments) return pushArguments(byte, chunk);
  if (index_ < 0) head_ += byte;
  if (phase_ == Phase::kName) return pushName(byte, chunk);
  pushExpected(byte, chunk);
}

void CallReader::finish(StreamChunk& chunk) {
  const bool cutShort = chunk.finishReason != FinishReason::kEndId && chunk.finishReason != FinishReason::kStopWords;
  if (phase_ == Phase::kText) {
    appendUnmarked(space_ + trigger_.release(), chunk.text);
  } else if (phase_ == Phase::kAfterArguments && !cutShort) {
    completeCall(chunk);  // the closing tag was a stop string
  } else if (calls_ == Calls::kAtStart && index_ < 0) {
    giveUp(chunk);
  }
  phase_ = Phase::kDone;
}

void CallReader::pushText(char byte, StreamChunk& chunk) {
  std::string text;
  const bool triggered = trigger_.push(byte, text);
  addText(text, chunk);
  if (!triggered) return;
  head_ = std::exchange(space_, {}) + format_.trigger;
  expect(Phase::kBeforeName, format_.beforeName, chunk);
}

void CallReader::addText(std::string_view text, StreamChunk& chunk) {
  for (const char byte : text) {
    space_ += byte;
    if (format_.trimsText && isWhiteSpace(byte)) continue;
    appendUnmarked(space_, chunk.text);
    space_.clear();
  }
}

void CallReader::pushName(char byte, StreamChunk& chunk) {
  if (byte != format_.afterName.front()) {
    name_ += byte;
  } else if (tools_.contains(name_)) {
    expect(Phase::kAfterName, format_.afterName.substr(1), chunk);
  } else {
    giveUp(chunk);
  }
}

void CallReader::pushArguments(char byte, StreamChunk& chunk) {
  const size_t known = arguments_.size();
  auto* const xml = std::get_if<XmlReader>(&reader_);
  const bool ended =
      xml != nullptr ? xml->push(byte, arguments_) : std::get<BracketReader>(reader_).push(byte, arguments_);
  if (arguments_.size() > known) delta(chunk).part.arguments.append(arguments_, known);
  if (ended) expect(Phase::kAfterArguments, format_.afterArguments, chunk);
}

void CallReader::expect(Phase phase, std::string piece, StreamChunk& chunk) {
  phase_ = phase;
  expected_ = std::move(piece);
  matched_ = 0;
  if (expected_.empty()) endExpected(chunk);
}

void CallReader::pushExpected(char byte, StreamChunk& chunk) {
  if (byte != expected_[matched_] && expected_[matched_] != kIdCharacter) return giveUp(chunk);
  if (++matched_ == expected_.size()) endExpected(chunk);
}

void CallReader::endExpected(StreamChunk& chunk) {
  if (phase_ == Phase::kBeforeName) {
    name_.clear();
    phase_ = Phase::kName;
  } else if (phase_ == Phase::kAfterName) {
    startCall(chunk);
  } else {
    completeCall(chunk);
    phase_ = format_.beforeNextName.empty() ? Phase::kDone : Phase::kBeforeName;
    expected_ = format_.beforeNextName;
    matched_ = 0;
  }
}

void CallReader::giveUp(StreamChunk& chunk) {
  appendUnmarked(std::exchange(head_, {}), chunk.text);
  phase_ = index_ < 0 ? Phase::kOnlyText : Phase::kDone;
}

void CallReader::startCall(StreamChunk& chunk) {
  ++index_;
  head_.clear();
  arguments_ = "{";
  const std::string id = Hasher().add(idSeed_).add(std::to_string(index_)).finishHex().substr(0, kIdDigits);
  delta(chunk).part = {"call_" + id, name_, arguments_};
  if (format_.notation == Notation::kXml) {
    reader_.emplace<XmlReader>(tools_.at(name_));
  } else {
    reader_.emplace<BracketReader>(format_);
  }
  phase_ = Phase::kArguments;
}

void CallReader::completeCall(StreamChunk& chunk) {
  if (Json::accept(arguments_)) delta(chunk).complete = true;
}

ToolCallDelta& CallReader::delta(StreamChunk& chunk) const {
  if (chunk.toolCalls.empty() || chunk.toolCalls.back().index != index_) chunk.toolCalls.push_back({.index = index_});
  return chunk.toolCalls.back();
}

}  // namespace reprise
