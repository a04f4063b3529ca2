#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "text/bpe/marked_text.h"

namespace reprise {

// A token that is cut out of the text whole, before words are.
struct AddedToken {
  int32_t id = 0;
  std::string text;
  bool control = false;
  bool normalized = false;  // It is sought in normalized text.
  bool singleWord = false;  // It does not match inside a word.
  bool leftStrip = false;   // It swallows the white space on that side.
  bool rightStrip = false;
};

// An added token, or the text between two.
struct Fragment {
  ByteRange range;
  std::optional<int32_t> token;
};

class AddedTokenMatcher {
 public:
  AddedTokenMatcher() = default;
  explicit AddedTokenMatcher(std::vector<AddedToken> tokens);

  // The leftmost token wins, and then the longest. A control token that touches plain text is no match.
  std::vector<Fragment> split(const MarkedText& text) const;

 private:
  const AddedToken* longestAt(const MarkedText& text, size_t begin) const;

  std::vector<AddedToken> sorted_;
  std::bitset<256> firstBytes_;
};

}  // namespace reprise
