#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace reprise {

inline constexpr char32_t kReplacementCharacter = 0xFFFD;

struct Utf8Char {
  // kIncomplete: the text ends inside a character that more bytes could still complete.
  enum class Status { kValid, kInvalid, kIncomplete };
  char32_t codePoint;  // U+FFFD unless valid
  size_t length;       // 1 to 4 bytes
  Status status;
};

constexpr bool continuesCharacter(char byte) { return (byte & 0xC0) == 0x80; }

// Of valid text.
int64_t countCharacters(std::string_view text);

std::string_view withoutByteOrderMark(std::string_view text);

// The first character of `text`, which must not be empty. A broken one spans its longest well-formed start, so that
// replacements fall where Python's and Rust's do.
Utf8Char decodeUtf8(std::string_view text);

// Surrogates and values past U+10FFFF are written as U+FFFD.
void appendUtf8(std::string& text, char32_t codePoint);

// Appends UTF-16 code units. Those that form no pair become U+FFFD.
void appendUtf16(std::string& text, std::u16string_view units);

// The length of the longest start of `text` that is whole, valid characters.
size_t validUtf8Prefix(std::string_view text);

// Replaces each broken character with U+FFFD.
std::string sanitizeUtf8(std::string_view text);

// The bytes of a text file as valid UTF-8 with no byte order mark. UTF-16 is known by its mark, or else by the zero
// bytes of its ASCII characters. Line ends stay as they are.
std::string decodeText(std::string bytes);

// Text from a file or a user, made fit for a one-line message: valid, with control characters escaped, and cut short.
std::string printable(std::string_view text);

}  // namespace reprise
