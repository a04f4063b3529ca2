#include "text/jinja/characters.h"

#include <utf8proc.h>

#include "base/utf8.h"
#include "text/jinja/budget.h"
#include "text/unicode_category.h"

namespace reprise::jinja {

Character characterAt(std::string_view text, size_t begin) {
  Budget::spend();
  const auto first = static_cast<unsigned char>(text[begin]);
  if (first < 0x80) return {first, begin, begin + 1};
  const Utf8Char decoded = decodeUtf8(text.substr(begin));
  return {decoded.codePoint, begin, begin + decoded.length};
}

Character characterBefore(std::string_view text, size_t end) {
  size_t begin = end - 1;
  while (begin > 0 && end - begin < 4 && continuesCharacter(text[begin])) --begin;
  const Character character = characterAt(text, begin);
  return character.end == end ? character : Character{kReplacementCharacter, end - 1, end};
}

size_t countCharacters(std::string_view text) {
  size_t count = 0;
  forEachCharacter(text, [&](Character) { ++count; });
  return count;
}

size_t offsetOfCharacter(std::string_view text, size_t index) {
  size_t offset = 0;
  for (; index > 0 && offset < text.size(); --index) offset = characterAt(text, offset).end;
  return offset;
}

std::string encodeCharacter(char32_t code) {
  std::string bytes;
  appendUtf8(bytes, code);
  return bytes;
}

bool isSpace(char32_t code) {
  return code == '\t' || code == 0x1F || isLineBreak(code) || categoryOf(code) == UTF8PROC_CATEGORY_ZS;
}

bool isLineBreak(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

bool isLetter(char32_t code) { return inCategories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool isDigit(char32_t code) { return categoryOf(code) == UTF8PROC_CATEGORY_ND; }
bool isUpper(char32_t code) { return categoryOf(code) == UTF8PROC_CATEGORY_LU; }
bool isLower(char32_t code) { return categoryOf(code) == UTF8PROC_CATEGORY_LL; }

bool isPrintable(char32_t code) {
  return code == ' ' || inCategories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

// utf8proc maps one character to one, which is wrong for a letter of German and one of Turkish.
std::string upperOf(char32_t code) {
  return code == U'ß' ? "SS" : encodeCharacter(static_cast<char32_t>(utf8proc_toupper(static_cast<int32_t>(code))));
}

std::string lowerOf(char32_t code) {
  return code == U'İ' ? "i\u0307"
                      : encodeCharacter(static_cast<char32_t>(utf8proc_tolower(static_cast<int32_t>(code))));
}

size_t skipSpace(std::string_view text, size_t begin) {
  while (begin < text.size()) {
    const Character character = characterAt(text, begin);
    if (!isSpace(character.code)) break;
    begin = character.end;
  }
  return begin;
}

size_t skipSpaceBackwards(std::string_view text, size_t end) {
  while (end > 0) {
    const Character character = characterBefore(text, end);
    if (!isSpace(character.code)) break;
    end = character.begin;
  }
  return end;
}

}  // namespace reprise::jinja
