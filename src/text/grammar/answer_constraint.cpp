#include "text/grammar/answer_constraint.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"

namespace reprise {
namespace {

using Phase = ThoughtSplitter::Phase;

constexpr int kWordBits = 32;

bool isEmpty(std::span<const uint32_t> mask) {
  return std::ranges::all_of(mask, [](uint32_t word) { return word == 0; });
}

}  // namespace

AnswerConstraint::AnswerConstraint(AnswerVocabulary vocabulary, Matcher matcher, Rules rules)
    : vocabulary_(std::move(vocabulary)),
      matcher_(std::move(matcher)),
      rules_(std::move(rules)),
      splitter_(vocabulary_.thoughts, rules_.start),
      mask_(ceilDiv(vocabulary_.size, kWordBits)),
      leavesAfter_(rules_.leavesAfter),
      everything_(mask_.size(), ~uint32_t{0}) {
  if (const int rest = vocabulary_.size % kWordBits; rest != 0) everything_.back() = (uint32_t{1} << rest) - 1;
  // Here a grammar that allows nothing is refused before the request waits its turn.
  refresh();
  if (isEmpty(mask_) && !matcher_.complete()) {
    fail(ErrorKind::kInvalidInput, "the guide allows no answer in this model's vocabulary. Check it.");
  }
}

std::span<const uint32_t> AnswerConstraint::allowed() {
  if (!fresh_) refresh();
  if (isEmpty(mask_)) fail(ErrorKind::kInvalidInput, "the guide allows no token after the answer so far. Check it.");
  return isFree() ? everything_ : mask_;
}

void AnswerConstraint::accept(int32_t token) {
  fresh_ = false;
  finished_ = std::ranges::find(rules_.endTokens, token) != rules_.endTokens.end() ||
              (isFree() && (mask_[token / kWordBits] >> (token % kWordBits) & 1) == 0);
  if (finished_) return;
  const Phase before = splitter_.phase();
  const std::string text = textOf(token);
  std::string ignored;
  std::string answer;
  bool thought = before == Phase::kThinking;
  for (const char byte : text) {
    splitter_.push(byte, ignored, answer);
    thought = thought || splitter_.phase() == Phase::kThinking;
  }
  for (const char byte : answer) mayLeave_ = leavesAfter_.push(byte, ignored) || mayLeave_;
  if (thought) {
    // White space and a tag that was spelled out have passed through the grammar.
    if (before != Phase::kThinking) matcher_.restart();
    rules_.offersThought = false;
  } else if (before != Phase::kGap || !text.starts_with('\n')) {
    matcher_.accept(token);
  }
  if (!thought && matcher_.complete()) refresh();
}

void AnswerConstraint::refresh() {
  if (splitter_.phase() == Phase::kThinking) {
    maskThought();
  } else {
    maskAnswer();
  }
  fresh_ = true;
}

void AnswerConstraint::maskThought() {
  mask_ = everything_;
  for (const int32_t token : rules_.endTokens) set(token, matcher_.complete());
  for (const int32_t token : rules_.banned) set(token, false);
  if (!splitter_.withinTag()) return;
  for (int32_t token = 0; token < vocabulary_.size; ++token) {
    if (closesBadly(token)) set(token, false);
  }
}

// A budget knows only the tag's own token, and the grammar must see all that follows the tag.
bool AnswerConstraint::closesBadly(int32_t token) const {
  const std::string_view bytes = vocabulary_.tokenizer.bytes(token);
  const ThoughtTags& tags = vocabulary_.thoughts;
  if (token == tags.closeToken || bytes.find(tags.close.back()) == std::string_view::npos) return false;
  ThoughtSplitter trial = splitter_;
  std::string ignored;
  for (size_t at = 0; at < bytes.size(); ++at) {
    trial.push(bytes[at], ignored, ignored);
    if (trial.phase() == Phase::kThinking) continue;
    const std::string_view rest = bytes.substr(at + 1);
    return tags.closeToken || std::ssize(rest) > trial.gapLeft() || rest.find_first_not_of('\n') != std::string::npos;
  }
  return false;
}

void AnswerConstraint::maskAnswer() {
  matcher_.fill(mask_);
  for (const int32_t token : rules_.banned) set(token, false);
  const std::optional<int32_t> open = vocabulary_.thoughts.openToken;
  const bool atStart = splitter_.phase() != Phase::kAnswer && !splitter_.withinTag();
  // Later in the answer, a budget would take the token for a thought's start and force the closing tag.
  if (open && (atStart || rules_.hasBudget)) set(*open, atStart && rules_.offersThought);
  if (splitter_.phase() == Phase::kGap) maskGap();
  if (!matcher_.complete()) return;
  finished_ = finished_ || isEmpty(mask_);
  for (const int32_t token : rules_.endTokens) set(token, true);
}

// The line breaks after a thought are no part of the answer, so no token may hold both.
void AnswerConstraint::maskGap() {
  for (int32_t token = 0; token < vocabulary_.size; ++token) {
    const std::string_view bytes = vocabulary_.tokenizer.bytes(token);
    if (!bytes.starts_with('\n')) continue;
    set(token, bytes.find_first_not_of('\n') == std::string_view::npos && std::ssize(bytes) <= splitter_.gapLeft());
  }
}

std::string AnswerConstraint::textOf(int32_t token) const {
  if (const std::optional<char> marker = vocabulary_.markers.byteOf(token)) return {*marker};
  if (vocabulary_.tokenizer.isControl(token)) return "";
  std::string text(vocabulary_.tokenizer.bytes(token));
  // A stray byte is no marker.
  std::ranges::replace_if(text, Markers::isMarker, '\x80');
  return text;
}

void AnswerConstraint::set(int32_t token, bool allowed) {
  if (token >= vocabulary_.size) return;
  const uint32_t bit = uint32_t{1} << (token % kWordBits);
  mask_[token / kWordBits] = allowed ? mask_[token / kWordBits] | bit : mask_[token / kWordBits] & ~bit;
}

}  // namespace reprise
