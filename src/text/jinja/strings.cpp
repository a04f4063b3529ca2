#include "text/jinja/strings.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <string>

#include "base/numbers.h"
#include "text/jinja/characters.h"

namespace reprise::jinja {
namespace {

bool isCased(char32_t code) { return isUpper(code) || isLower(code); }

// The next separator within `rest`, from the given side. An empty `separator` stands for a run of white space.
std::optional<ByteRange> findSeparator(std::string_view rest, std::string_view separator, Side from) {
  if (!separator.empty()) {
    const size_t at = from == Side::kLeft ? findFirst(rest, separator) : findLast(rest, separator);
    return at == kNowhere ? std::nullopt : std::optional(ByteRange{at, at + separator.size()});
  }
  for (size_t passed = 0; passed < rest.size();) {
    const Character c = from == Side::kLeft ? characterAt(rest, passed) : characterBefore(rest, rest.size() - passed);
    if (isSpace(c.code)) return ByteRange{skipSpaceBackwards(rest, c.begin), skipSpace(rest, c.end)};
    passed += c.end - c.begin;
  }
  return std::nullopt;
}

bool wantsUpper(LetterCase letterCase, std::optional<char32_t> previous) {
  if (letterCase == LetterCase::kLower) return false;
  if (letterCase == LetterCase::kUpper || !previous) return true;
  if (letterCase == LetterCase::kTitle) return !isCased(*previous);
  return letterCase == LetterCase::kWordsCapitalized &&
         (isSpace(*previous) || std::u32string_view(U"-({[<").find(*previous) != kNowhere);
}

// Drops what Python allows around and within a number, and from_chars does not.
std::string bareNumber(std::string_view text) {
  Budget::spendOnScan(text.size());
  text.remove_prefix(skipSpace(text, 0));
  text = text.substr(0, skipSpaceBackwards(text, text.size()));
  if (text.starts_with('+')) text.remove_prefix(1);
  std::string digits(text);
  if (!text.starts_with('_') && !text.ends_with('_')) std::erase(digits, '_');
  return digits;
}

}  // namespace

size_t findFirst(std::string_view text, std::string_view part, size_t from) {
  if (part.size() > text.size() - from) return kNowhere;
  if (part.empty()) return from;
  // Unlike string_view::find, memmem takes linear time whatever the strings are.
  const void* match = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  const size_t at = match != nullptr ? static_cast<size_t>(static_cast<const char*>(match) - text.data()) : kNowhere;
  Budget::spendOnScan(std::min(at, text.size()) - from + part.size());
  return at;
}

size_t findLast(std::string_view text, std::string_view part) {
  for (; text.size() >= part.size(); text.remove_suffix(1)) {
    Budget::spendOnCopy(part.size());
    if (text.ends_with(part)) return text.size() - part.size();
  }
  return kNowhere;
}

Text strip(const Text& text, const Value& characters, Side side) {
  const std::string_view bytes = text.view();
  const auto strips = [&](Character c) {
    if (characters.isMissing()) return isSpace(c.code);
    return findFirst(characters.view(), bytes.substr(c.begin, c.end - c.begin)) != kNowhere;
  };
  size_t begin = 0;
  size_t end = bytes.size();
  while (side != Side::kRight && begin < end && strips(characterAt(bytes, begin)))
    begin = characterAt(bytes, begin).end;
  while (side != Side::kLeft && begin < end && strips(characterBefore(bytes, end))) {
    end = characterBefore(bytes, end).begin;
  }
  return text.slice(begin, std::max(begin, end));
}

Items split(const Text& text, const Value& separator, int64_t limit, Side from) {
  const bool atSpace = separator.isMissing();
  if (!atSpace && separator.view().empty()) failInTemplate("a string cannot be split at an empty separator");
  Items parts;
  const auto addPart = [&](size_t begin, size_t end) {
    if (!atSpace || begin < end) parts.emplace_back(text.slice(begin, end));
  };
  size_t begin = atSpace && from == Side::kLeft ? skipSpace(text.view(), 0) : 0;
  size_t end = atSpace && from == Side::kRight ? skipSpaceBackwards(text.view(), text.size()) : text.size();
  for (int64_t done = 0; done != limit; ++done) {
    const auto gap = findSeparator(text.view().substr(begin, end - begin), atSpace ? "" : separator.view(), from);
    if (!gap) break;
    if (from == Side::kLeft) {
      addPart(begin, begin + gap->begin);
      begin += gap->end;
    } else {
      addPart(begin + gap->end, end);
      end = begin + gap->begin;
    }
  }
  addPart(begin, end);
  if (from == Side::kRight) std::ranges::reverse(parts);
  return parts;
}

Items splitLines(const Text& text, bool keepEnds) {
  Items lines;
  size_t begin = 0;
  forEachCharacter(text.view(), [&](Character c) {
    if (c.begin < begin || !isLineBreak(c.code)) return;
    const size_t next = text.view().substr(c.begin, 2) == "\r\n" ? c.end + 1 : c.end;
    lines.emplace_back(text.slice(begin, keepEnds ? next : c.begin));
    begin = next;
  });
  if (begin < text.size()) lines.emplace_back(text.slice(begin, text.size()));
  return lines;
}

Text replace(const Text& text, std::string_view old, const Text& replacement, int64_t limit) {
  Text result;
  size_t copied = 0;
  size_t at = findFirst(text.view(), old);
  for (int64_t done = 0; at != kNowhere && done != limit; ++done) {
    result.append(text, copied, at).append(replacement);
    copied = at + old.size();
    if (copied == text.size()) break;
    at = old.empty() ? characterAt(text.view(), at).end : findFirst(text.view(), old, copied);
  }
  result.append(text, copied, text.size());
  return result;
}

Text changeCase(const Text& text, LetterCase letterCase) {
  Text result;
  std::optional<char32_t> previous;
  forEachCharacter(text.view(), [&](Character c) {
    const bool isFinalSigma = c.code == U'Σ' && previous && isCased(*previous) &&
                              (c.end == text.size() || !isCased(characterAt(text.view(), c.end).code));
    const bool upper = wantsUpper(letterCase, previous);
    result.append(upper ? upperOf(c.code) : lowerOf(isFinalSigma ? U'ς' : c.code), text.originAt(c.begin));
    previous = c.code;
  });
  return result;
}

Text pad(const Text& text, int64_t width, char filler, Side side) {
  const auto length = static_cast<int64_t>(countCharacters(text.view()));
  const int64_t missing = std::max(width, length) - length;
  const int64_t centred = missing / 2 + (missing & width & 1);
  const int64_t left = side == Side::kBoth ? centred : (side == Side::kLeft ? missing : 0);
  Text result;
  result.appendRepeated(filler, static_cast<size_t>(left)).append(text);
  result.appendRepeated(filler, static_cast<size_t>(missing - left));
  return result;
}

Text padWithZeros(const Text& number, int64_t width) {
  const size_t sign = number.view().starts_with('-') || number.view().starts_with('+') ? 1 : 0;
  const int64_t digits = std::max<int64_t>(width, 0) - static_cast<int64_t>(sign);
  Text result = number.slice(0, sign);
  result.append(pad(number.slice(sign, number.size()), digits, '0', Side::kLeft));
  return result;
}

Text escapeHtml(const Text& text) {
  constexpr std::string_view kSpecial = "&<>'\"";
  constexpr std::string_view kEntities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  Text result;
  for (size_t i = 0; i < text.size(); ++i) {
    const size_t special = kSpecial.find(text.view()[i]);
    result.append(special == kNowhere ? text.view().substr(i, 1) : kEntities[special], text.originAt(i));
  }
  return result;
}

std::optional<int64_t> parseInteger(std::string_view text, int base) {
  std::string digits = bareNumber(text);
  const std::string_view letters = base == 16 ? "xX" : (base == 8 ? "oO" : (base == 2 ? "bB" : ""));
  if (digits.size() > 2 && digits[0] == '0' && letters.find(digits[1]) != kNowhere) digits.erase(0, 2);
  return parseAll<int64_t>(digits, base);
}

std::optional<double> parseFloat(std::string_view text) { return parseAll<double>(bareNumber(text)); }

}  // namespace reprise::jinja
