#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "text/jinja/value.h"

// Python's operations on strings. Each keeps the origin of the bytes that it passes on.
namespace reprise::jinja {

enum class Side { kLeft, kRight, kBoth };
enum class LetterCase { kLower, kUpper, kCapitalized, kTitle, kWordsCapitalized };

// Byte offsets, or npos.
size_t findFirst(std::string_view text, std::string_view part, size_t from = 0);
size_t findLast(std::string_view text, std::string_view part);

// Where `characters` or `separator` is none or undefined, white space takes its place. A negative limit is no limit.
Text strip(const Text& text, const Value& characters, Side side);
Items split(const Text& text, const Value& separator, int64_t limit, Side from);
Items splitLines(const Text& text, bool keepEnds);
Text replace(const Text& text, std::string_view old, const Text& replacement, int64_t limit);
Text changeCase(const Text& text, LetterCase letterCase);
// Fills the given side until the text is `width` characters long.
Text pad(const Text& text, int64_t width, char filler, Side side);
Text padWithZeros(const Text& number, int64_t width);
Text escapeHtml(const Text& text);

// As int() and float() read them.
std::optional<int64_t> parseInteger(std::string_view text, int base);
std::optional<double> parseFloat(std::string_view text);

}  // namespace reprise::jinja
