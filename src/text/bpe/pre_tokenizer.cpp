#include "text/bpe/pre_tokenizer.h"

#include <vector>

namespace reprise {
namespace {

bool staysWithPrevious(Split::Behavior behavior, bool previousMatches, bool matches) {
  switch (behavior) {
    case Split::Behavior::kMergedWithPrevious:
      return matches && !previousMatches;
    case Split::Behavior::kMergedWithNext:
      return previousMatches && !matches;
    case Split::Behavior::kContiguous:
      return matches == previousMatches;
    default:
      return false;
  }
}

std::vector<ByteRange> split(std::string_view text, const Split& step) {
  std::vector<ByteRange> words;
  bool previousMatches = false;
  const auto add = [&](ByteRange part, bool matches) {
    if (!words.empty() && staysWithPrevious(step.behavior, previousMatches, matches)) {
      words.back().end = part.end;
    } else if (!matches || step.behavior != Split::Behavior::kRemoved) {
      words.push_back(part);
    }
    previousMatches = matches;
  };
  size_t done = 0;
  for (const ByteRange match : step.pattern.findAll(text)) {
    if (match.begin > done) add({done, match.begin}, step.invert);
    add(match, !step.invert);
    done = match.end;
  }
  if (done < text.size()) add({done, text.size()}, step.invert);
  return words;
}

std::string markSpaces(std::string_view text, bool startsText, const MarkSpaces& step) {
  using Prefix = MarkSpaces::Prefix;
  const bool wantsPrefix = step.prefix == Prefix::kAlways || (step.prefix == Prefix::kFirst && startsText);
  std::string marked;
  if (wantsPrefix && !text.starts_with(' ') && !text.starts_with(step.mark)) marked = step.mark;
  for (const char byte : text) marked += byte == ' ' ? step.mark : std::string_view(&byte, 1);
  return marked;
}

}  // namespace

void forEachWord(std::string_view piece, bool startsText, std::span<const PreTokenizer> steps,
                 const std::function<void(std::string_view)>& visit) {
  if (piece.empty()) return;
  if (steps.empty()) {
    visit(piece);
  } else if (const auto* marking = std::get_if<MarkSpaces>(&steps.front())) {
    forEachWord(markSpaces(piece, startsText, *marking), startsText, steps.subspan(1), visit);
  } else {
    for (const ByteRange word : split(piece, std::get<Split>(steps.front()))) {
      forEachWord(word.of(piece), startsText && word.begin == 0, steps.subspan(1), visit);
    }
  }
}

}  // namespace reprise
