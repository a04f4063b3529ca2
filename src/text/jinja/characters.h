#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace reprise::jinja {

inline constexpr size_t kNowhere = std::string_view::npos;

// One code point of a string, and where it lies. A broken one reads as U+FFFD.
struct Character {
  char32_t code;
  size_t begin;
  size_t end;
};

Character characterAt(std::string_view text, size_t begin);
Character characterBefore(std::string_view text, size_t end);
size_t countCharacters(std::string_view text);
// The offset of the character with this index, or the size where there is none.
size_t offsetOfCharacter(std::string_view text, size_t index);
std::string encodeCharacter(char32_t code);

template <class Visit>
void forEachCharacter(std::string_view text, Visit visit) {
  for (size_t offset = 0; offset < text.size();) {
    const Character character = characterAt(text, offset);
    visit(character);
    offset = character.end;
  }
}

// Python's classes of characters.
bool isSpace(char32_t code);
bool isLineBreak(char32_t code);
bool isLetter(char32_t code);
bool isDigit(char32_t code);
bool isUpper(char32_t code);
bool isLower(char32_t code);
bool isPrintable(char32_t code);

std::string upperOf(char32_t code);
std::string lowerOf(char32_t code);

// The offset at which the run of white space that starts at `begin` ends, or that ends at `end` starts.
size_t skipSpace(std::string_view text, size_t begin);
size_t skipSpaceBackwards(std::string_view text, size_t end);

}  // namespace reprise::jinja
