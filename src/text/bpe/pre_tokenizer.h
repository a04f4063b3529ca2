#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "text/bpe/regex.h"

namespace reprise {

// Patterns that tokenizers name instead of spelling out.
inline constexpr std::string_view kNumeralPattern = R"(\p{N})";
inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kQwen2Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kQwen35Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|)"
    R"(\s+(?!\S)|\s+)";

struct Split {
  // What becomes of a match.
  enum class Behavior { kIsolated, kRemoved, kMergedWithPrevious, kMergedWithNext, kContiguous };

  Regex pattern;
  Behavior behavior = Behavior::kIsolated;
  bool invert = false;  // The text between matches counts as the matches.

  bool operator==(const Split&) const = default;
};

// Writes `mark` for every space, and before a piece that does not start with one.
struct MarkSpaces {
  enum class Prefix { kAlways, kFirst, kNever };  // kFirst: only at the start of the whole text.

  std::string mark;
  Prefix prefix = Prefix::kAlways;

  bool operator==(const MarkSpaces&) const = default;
};

using PreTokenizer = std::variant<Split, MarkSpaces>;

// Cuts a piece of valid UTF-8 into the words inside which tokens may merge.
void forEachWord(std::string_view piece, bool startsText, std::span<const PreTokenizer> steps,
                 const std::function<void(std::string_view)>& visit);

}  // namespace reprise
