#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "reprise/response.h"
#include "text/thoughts.h"
#include "text/tools/call_reader.h"

namespace reprise {

// Splits an answer into thoughts, text and tool calls as it arrives. The result does not depend on where chunks end. A
// copy goes on from the same place.
class AnswerParser {
 public:
  // All is text.
  AnswerParser() = default;
  // Without `separate`, thoughts stay in the text as they were written, and calls are still sought only after them.
  AnswerParser(ThoughtTags tags, ThoughtStart start, bool separate, std::optional<CallReader> calls);

  // Both append to the chunk's `reasoning`, `text` and `toolCalls`. `finish` reads its `finishReason`.
  void push(std::string_view text, StreamChunk& chunk);
  void finish(StreamChunk& chunk);

  // Whether the latest byte belonged to a thought, its closing tag or the line breaks after that.
  bool thinking() const;

 private:
  void handOn(StreamChunk& chunk);

  std::optional<ThoughtSplitter> splitter_;
  bool separate_ = false;
  std::optional<CallReader> calls_;
  std::string thoughts_;  // what the splitter has just given
  std::string answer_;
};

}  // namespace reprise
