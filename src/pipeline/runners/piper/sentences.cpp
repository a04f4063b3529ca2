#include "pipeline/runners/piper/sentences.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/ascii.h"
#include "base/utf8.h"

namespace reprise::pipeline {
namespace {

constexpr std::string_view kClosers = "\"')]*_`";
constexpr std::string_view kSentenceMarks = ".!?";
constexpr std::string_view kClauseMarks = ".!?,:;";
constexpr std::string_view kUnspoken = "*_`#|[]<>~\\";

constexpr bool isOneOf(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }

// Such scripts put no space after it.
size_t wideMarkLength(std::string_view text) {
  constexpr std::array<std::string_view, 4> kMarks = {"。", "！", "？", "।"};
  const auto* mark = std::ranges::find_if(kMarks, [&](std::string_view each) { return text.starts_with(each); });
  return mark == kMarks.end() ? 0 : mark->size();
}

// Whether a full stop after this text belongs to a title, an initial or the number of a list's item.
bool endsInAbbreviation(std::string_view text) {
  constexpr std::array<std::string_view, 9> kShort = {"Dr", "Mr", "Mrs", "Ms", "Prof", "St", "vs", "e.g", "i.e"};
  const size_t start = text.find_last_of(" \t\r\n(") + 1;
  const std::string_view word = text.substr(start);
  if (word.empty()) return false;
  if (word.find_first_not_of("0123456789") == std::string_view::npos)
    return text.find_first_not_of(kWhiteSpace) == start;
  const bool initial = word.back() >= 'A' && word.back() <= 'Z' && (word.size() == 1 || word[word.size() - 2] == '.');
  return (initial && word != "I") || std::ranges::find(kShort, word) != kShort.end();
}

// Where the mark at `at` closes a phrase, the place after it and its quotes. It must be followed by a space: "3.5".
std::optional<size_t> endOfMark(std::string_view text, size_t at, bool complete) {
  const size_t end = std::min(text.find_first_not_of(kClosers, at + 1), text.size());
  if (end == text.size() ? !complete : !isOneOf(text[end], kWhiteSpace)) return std::nullopt;
  if (text[at] == '.' && endsInAbbreviation(text.substr(0, at))) return std::nullopt;
  return end;
}

size_t cutOfLongSentence(std::string_view text) {
  for (const std::string_view gap : {", ", " "}) {
    const size_t at = text.rfind(gap);
    if (at != std::string_view::npos && at > text.size() / 2) return at + 1;
  }
  return std::max(validUtf8Prefix(text), text.size() - 3);
}

}  // namespace

size_t firstSentence(std::string_view text, bool complete) {
  const bool tooLong = text.size() > kMaxSentenceBytes;
  text = text.substr(0, kMaxSentenceBytes);
  for (size_t at = text.find_first_not_of(kWhiteSpace); at < text.size(); ++at) {
    if (text[at] == '\n') return at + 1;
    if (const size_t length = wideMarkLength(text.substr(at)); length > 0) return at + length;
    if (!isOneOf(text[at], kSentenceMarks)) continue;
    if (const std::optional<size_t> end = endOfMark(text, at, false)) return *end;
  }
  if (tooLong) return cutOfLongSentence(text);
  return complete ? text.size() : 0;
}

std::vector<Clause> clausesOf(std::string_view sentence) {
  const std::string text = sanitizeUtf8(sentence);
  std::vector<Clause> clauses(1);
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (isOneOf(c, kClauseMarks) && endOfMark(text, at, true)) {
      clauses.back().mark = c;
      clauses.emplace_back();
    } else if (c == '.' && endsInAbbreviation(std::string_view(text).substr(0, at)) && text[at + 1] == ' ') {
      continue;  // espeak-ng would pause there
    } else {
      clauses.back().words += static_cast<unsigned char>(c) < ' ' || isOneOf(c, kUnspoken) ? ' ' : c;
    }
  }
  std::erase_if(clauses,
                [](const Clause& clause) { return clause.words.find_first_not_of(" \"')") == std::string::npos; });
  return clauses;
}

}  // namespace reprise::pipeline
