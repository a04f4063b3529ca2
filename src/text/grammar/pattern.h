#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "text/grammar/ebnf.h"

// Turns a client's regex into one that XGrammar reads in the same sense, over text as a string's quotes need it.
namespace reprise {

struct Escaping {
  bool json = false;            // quotes, backslashes and control characters are escaped as in JSON
  std::string_view unwritable;  // ASCII characters that may not come at all
};

struct PatternOptions {
  Escaping escaping;
  Count length;  // in characters
  // What may surround the match: nothing; anything at an end without an anchor, if the other end has one; or that even
  // if neither has.
  enum class Ends : uint8_t { kClosed, kOpenOppositeAnchor, kOpen } ends = Ends::kClosed;
};

// Throws, with the construct's name, for what cannot be enforced.
std::string translatePattern(std::string_view pattern, const PatternOptions& options = {});

// A regex for one character, but none of `except`.
std::string anyCharacter(const Escaping& escaping, std::u32string_view except = {});
std::string literalPattern(std::u32string_view text, const Escaping& escaping);

}  // namespace reprise
