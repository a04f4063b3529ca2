#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "text/delimiter.h"
#include "text/markers.h"
#include "text/tokenizer.h"

namespace reprise {

// How a model marks its thoughts, with control tokens as markers.
struct ThoughtTags {
  std::string open;
  std::string label;  // follows the opening tag, and is no part of the thought
  std::string close;
  std::optional<int32_t> openToken;  // both are set, or the vocabulary has neither
  std::optional<int32_t> closeToken;
};

// Those that the vocabulary has tokens for, or else <think> as plain text. Adds them to `markers`.
ThoughtTags findThoughtTags(const Tokenizer& tokenizer, Markers& markers);

enum class ThoughtStart : uint8_t { kNever, kMayOpen, kOpen };

// kOpen where the prompt ends by opening a thought, and kNever where it ends by closing one.
ThoughtStart startAfter(std::span<const int32_t> prompt, const Tokenizer& tokenizer, const Markers& markers,
                        const ThoughtTags& tags);

// Tells the thoughts that open an answer from the rest. A tag in plain text counts only before the rest begins.
class ThoughtSplitter {
 public:
  enum class Phase : uint8_t {
    kStart,     // only white space so far, or a part of the opening tag
    kThinking,  // between the tags
    kGap,       // among the line breaks that follow the closing tag
    kAnswer,
  };

  // With `verbatim`, the thoughts keep their tags and the white space around them.
  ThoughtSplitter(ThoughtTags tags, ThoughtStart start, bool verbatim = false);

  void push(char byte, std::string& thoughts, std::string& answer);
  void finish(std::string& thoughts, std::string& answer);

  Phase phase() const { return phase_; }
  bool withinTag() const { return matched_ > 0 || close_.underWay(); }
  int gapLeft() const { return gapLeft_; }

 private:
  void start(char byte, std::string& thoughts, std::string& answer);
  void open(std::string& thoughts);
  void think(char byte, std::string& thoughts);
  void addThought(std::string_view text, std::string& thoughts);

  ThoughtTags tags_;
  bool mayOpen_;
  bool verbatim_;
  Phase phase_;
  Delimiter close_;
  std::string held_;    // the answer's start, or the label's
  size_t matched_ = 0;  // bytes of the opening tag
  bool inLabel_ = true;
  bool heldLineBreak_ = false;
  int gapLeft_ = 0;
};

}  // namespace reprise
