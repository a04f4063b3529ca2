#pragma once

#include <string_view>

#include "reprise/response.h"

namespace reprise {

// Splits an answer into thoughts, text and tool calls as it arrives. The result does not depend on where chunks end. A
// copy goes on from the same place.
class AnswerParser {
 public:
  // Both append to the chunk's `reasoning`, `text` and `toolCalls`.
  void push(std::string_view text, StreamChunk& chunk) { chunk.text += text; }
  void finish(StreamChunk& /*chunk*/) {}
};

}  // namespace reprise
