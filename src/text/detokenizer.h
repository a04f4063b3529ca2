#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "text/markers.h"
#include "text/tokenizer.h"

namespace reprise {

struct DecodeOptions {
  // SentencePiece puts a space before a text, which decoding removes. Tokens that continue a raw prompt keep theirs.
  bool continuesText = false;
  bool keepControlTokens = false;
  Markers markers;  // each gives its byte, which only an AnswerParser should see
};

// Turns tokens into text as they arrive. What it appends is always whole, valid UTF-8, and it allocates nothing while
// `out` has room for maxChunkBytes() more.
class Detokenizer {
 public:
  explicit Detokenizer(Tokenizer tokenizer, DecodeOptions options = {});

  void push(int32_t id, std::string& out);

  // Appends U+FFFD if the tokens ended inside a character.
  void finish(std::string& out);

  // The most that one push and a finish append together.
  size_t maxChunkBytes() const;

 private:
  void appendPending(bool atEnd, std::string& out);

  Tokenizer tokenizer_;
  bool keepControlTokens_;
  Markers markers_;
  bool atStart_;
  std::string pending_;  // The start of a character whose end has not arrived.
};

std::string decode(const Tokenizer& tokenizer, std::span<const int32_t> ids, DecodeOptions options = {});

}  // namespace reprise
