#include "text/thoughts.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "base/ascii.h"

namespace reprise {
namespace {

struct Spelling {
  std::string_view open, label, close;
};

constexpr std::array kSpellings{Spelling{"<think>", "\n", "</think>"},
                                Spelling{"<|channel>", "thought\n", "<channel|>"}, Spelling{"[THINK]", "", "[/THINK]"}};

// Templates put a blank line between a thought and the answer.
constexpr int kGapLineBreaks = 2;
// Enough for a tag that is spelled byte by byte.
constexpr size_t kTailTokens = 24;

std::string_view trimEnd(std::string_view text) { return text.substr(0, text.find_last_not_of(kWhiteSpace) + 1); }

}  // namespace

ThoughtTags findThoughtTags(const Tokenizer& tokenizer, Markers& markers) {
  for (const auto& [open, label, close] : kSpellings) {
    if (!tokenizer.find(open) || !tokenizer.find(close)) continue;
    markers.add(tokenizer, open);
    markers.add(tokenizer, close);
    return {markers.encode(open), std::string(label), markers.encode(close), tokenizer.find(open),
            tokenizer.find(close)};
  }
  const auto& [open, label, close] = kSpellings.front();
  return {std::string(open), std::string(label), std::string(close)};
}

ThoughtStart startAfter(std::span<const int32_t> prompt, const Tokenizer& tokenizer, const Markers& markers,
                        const ThoughtTags& tags) {
  std::string tail;
  for (const int32_t token : prompt.last(std::min(prompt.size(), kTailTokens))) {
    const std::optional<char> marker = markers.byteOf(token);
    tail += marker ? std::string_view(&*marker, 1) : tokenizer.bytes(token);
  }
  const std::string_view end = trimEnd(tail);
  if (end.ends_with(tags.open) || end.ends_with(trimEnd(tags.open + tags.label))) return ThoughtStart::kOpen;
  return end.ends_with(tags.close) ? ThoughtStart::kNever : ThoughtStart::kMayOpen;
}

ThoughtSplitter::ThoughtSplitter(ThoughtTags tags, ThoughtStart start, bool verbatim)
    : tags_(std::move(tags)),
      mayOpen_(start != ThoughtStart::kNever),
      verbatim_(verbatim),
      phase_(start == ThoughtStart::kOpen ? Phase::kThinking : (mayOpen_ ? Phase::kStart : Phase::kAnswer)),
      close_(tags_.close) {}

void ThoughtSplitter::push(char byte, std::string& thoughts, std::string& answer) {
  if (phase_ == Phase::kThinking) return think(byte, thoughts);
  if (phase_ == Phase::kGap && byte == '\n') {
    if (verbatim_) thoughts += byte;
    if (--gapLeft_ == 0) phase_ = Phase::kStart;
  } else if (phase_ != Phase::kAnswer) {
    start(byte, thoughts, answer);
  } else if (mayOpen_ && Markers::isMarker(byte) && byte == tags_.open.front()) {
    open(thoughts);
  } else {
    answer += byte;
  }
}

void ThoughtSplitter::finish(std::string& thoughts, std::string& answer) {
  if (phase_ != Phase::kThinking) {
    answer += std::exchange(held_, {});
  } else if (const std::string held = close_.release(); !verbatim_) {
    addThought(held, thoughts);
    if (std::exchange(heldLineBreak_, false)) thoughts += '\n';
  }
}

void ThoughtSplitter::start(char byte, std::string& thoughts, std::string& answer) {
  phase_ = Phase::kStart;
  held_ += byte;
  if (byte == tags_.open[matched_]) {
    if (++matched_ == tags_.open.size()) open(thoughts);
  } else if (matched_ > 0 || !isWhiteSpace(byte)) {
    answer += std::exchange(held_, {});
    matched_ = 0;
    phase_ = Phase::kAnswer;
  }
}

void ThoughtSplitter::open(std::string& thoughts) {
  if (verbatim_) thoughts += held_;
  held_.clear();
  matched_ = 0;
  inLabel_ = true;
  phase_ = Phase::kThinking;
}

void ThoughtSplitter::think(char byte, std::string& thoughts) {
  std::string text;
  const bool closed = close_.push(byte, text);
  if (verbatim_) {
    thoughts += byte;
  } else {
    addThought(text, thoughts);
  }
  if (!closed) return;
  held_.clear();
  heldLineBreak_ = false;
  gapLeft_ = kGapLineBreaks;
  phase_ = Phase::kGap;
}

// Leaves out the label, and a line break that turns out to come just before the closing tag.
void ThoughtSplitter::addThought(std::string_view text, std::string& thoughts) {
  for (const char byte : text) {
    held_ += byte;
    if (inLabel_ && tags_.label.starts_with(held_)) {
      inLabel_ = held_.size() < tags_.label.size();
      if (!inLabel_) held_.clear();
      continue;
    }
    inLabel_ = false;
    if (std::exchange(heldLineBreak_, byte == '\n')) thoughts += '\n';
    if (heldLineBreak_) held_.pop_back();
    thoughts += std::exchange(held_, {});
  }
}

}  // namespace reprise
