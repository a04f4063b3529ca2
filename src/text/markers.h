#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace reprise {

// The control tokens that give an answer its structure. In an answer's text each is one byte that UTF-8 never uses, so
// no text that merely spells one can pass for it.
class Markers {
 public:
  static bool isMarker(char byte) { return static_cast<uint8_t>(byte) >= kFirstByte; }

  // Takes the token with this spelling, if there is one and it is a control token.
  void add(const Tokenizer& tokenizer, std::string_view spelling);

  // A template's text, as it would stand in an answer.
  std::string encode(std::string_view text) const;

  std::optional<char> byteOf(int32_t token) const;
  int32_t tokenOf(char marker) const { return tokens_.at(static_cast<uint8_t>(marker) - kFirstByte); }
  const std::vector<int32_t>& tokens() const { return tokens_; }

 private:
  static constexpr int kFirstByte = 0xF8;

  std::vector<int32_t> tokens_;
  std::vector<std::string> spellings_;
};

// Appends the text as a reader sees it, which is without its markers.
void appendUnmarked(std::string_view text, std::string& out);

}  // namespace reprise
