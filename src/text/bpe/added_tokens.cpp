#include "text/bpe/added_tokens.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/utf8.h"
#include "text/unicode_category.h"

namespace reprise {
namespace {

Utf8Char lastCharacter(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && continuesCharacter(text[start])) --start;
  return decodeUtf8(text.substr(start));
}

bool isUnicodeSpace(Utf8Char character) {
  const char32_t point = character.codePoint;
  return (point >= '\t' && point <= '\r') || point == 0x85 ||
         inCategories(point, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

// Letters, marks, digits, connectors such as "_", and the two joiners.
bool isWordCharacter(Utf8Char character) {
  const char32_t point = character.codePoint;
  return inCategories(point, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) || categoryOf(point) == UTF8PROC_CATEGORY_PC ||
         point == 0x200C || point == 0x200D;
}

bool standsAlone(std::string_view text, ByteRange range) {
  return (range.begin == 0 || !isWordCharacter(lastCharacter(text.substr(0, range.begin)))) &&
         (range.end == text.size() || !isWordCharacter(decodeUtf8(text.substr(range.end))));
}

ByteRange withStrippedSpace(const AddedToken& token, std::string_view text, ByteRange range, size_t earliest) {
  while (token.leftStrip && range.begin > earliest) {
    const Utf8Char before = lastCharacter(text.substr(0, range.begin));
    if (!isUnicodeSpace(before)) break;
    range.begin -= before.length;
  }
  while (token.rightStrip && range.end < text.size()) {
    const Utf8Char after = decodeUtf8(text.substr(range.end));
    if (!isUnicodeSpace(after)) break;
    range.end += after.length;
  }
  return range;
}

}  // namespace

AddedTokenMatcher::AddedTokenMatcher(std::vector<AddedToken> tokens) : sorted_(std::move(tokens)) {
  std::erase_if(sorted_, [](const AddedToken& token) { return token.text.empty(); });
  std::ranges::sort(sorted_, {}, &AddedToken::text);
  for (const AddedToken& token : sorted_) firstBytes_.set(static_cast<uint8_t>(token.text[0]));
}

// The sorted list serves as a trie: each byte narrows it to the tokens that start with the text so far.
const AddedToken* AddedTokenMatcher::longestAt(const MarkedText& text, size_t begin) const {
  const std::string_view rest = text.text().substr(begin);
  if (!firstBytes_[static_cast<uint8_t>(rest[0])]) return nullptr;
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> candidates = sorted_;
  for (size_t depth = 0; depth < rest.size(); ++depth) {
    const auto byteOf = [depth](const AddedToken& token) {
      return depth < token.text.size() ? static_cast<uint8_t>(token.text[depth]) : -1;
    };
    const auto same = std::ranges::equal_range(candidates, int{static_cast<uint8_t>(rest[depth])}, {}, byteOf);
    if (same.empty()) break;
    candidates = {same.begin(), same.end()};
    const AddedToken& shortest = candidates.front();
    if (shortest.text.size() > depth + 1) continue;
    if (!shortest.control || !text.touchesPlain({begin, begin + depth + 1})) longest = &shortest;
  }
  return longest;
}

std::vector<Fragment> AddedTokenMatcher::split(const MarkedText& text) const {
  const std::string_view bytes = text.text();
  std::vector<Fragment> fragments;
  size_t done = 0;
  for (size_t at = 0; at < bytes.size();) {
    const AddedToken* token = longestAt(text, at);
    ByteRange match{at, at + (token != nullptr ? token->text.size() : 1)};
    if (token != nullptr && (!token->singleWord || standsAlone(bytes, match))) {
      match = withStrippedSpace(*token, bytes, match, done);
      if (match.begin > done) fragments.push_back({{done, match.begin}});
      fragments.push_back({match, token->id});
      done = match.end;
    }
    at = match.end;
  }
  if (done < bytes.size()) fragments.push_back({{done, bytes.size()}});
  return fragments;
}

}  // namespace reprise
