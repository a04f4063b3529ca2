#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

// Cuts written text into what a voice says in one breath.
namespace reprise::pipeline {

inline constexpr size_t kMaxSentenceBytes = 400;

// The bytes of the first sentence, or 0 where more text must come before its end is known. A longer one than the limit
// is cut at a comma or a space. The cuts do not depend on how the text arrived.
size_t firstSentence(std::string_view text, bool complete);

struct Clause {
  std::string words;
  char mark = 0;  // the punctuation that ends it, if any
};

// Leaves out Markdown's marks, and all that espeak-ng would take for a command.
std::vector<Clause> clausesOf(std::string_view sentence);

}  // namespace reprise::pipeline
