#include "text/grammar/pattern.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"

namespace reprise {
namespace {

constexpr char32_t kLastCharacter = 0x10FFFF;
constexpr int64_t kMaxPositions = 2'000;

using Range = std::pair<char32_t, char32_t>;
using Ranges = std::vector<Range>;

Ranges complement(Ranges ranges) {
  std::ranges::sort(ranges);
  Ranges rest;
  char32_t next = 0;
  for (const auto& [low, high] : ranges) {
    if (low > next) rest.emplace_back(next, low - 1);
    next = std::max<char32_t>(next, high + 1);
  }
  if (next <= kLastCharacter) rest.emplace_back(next, kLastCharacter);
  return rest;
}

Ranges without(const Ranges& ranges, const Ranges& removed) {
  Ranges rest = complement(ranges);
  rest.insert(rest.end(), removed.begin(), removed.end());
  return complement(std::move(rest));
}

bool includes(const Ranges& ranges, char32_t character) {
  return std::ranges::any_of(ranges,
                             [&](Range range) { return range.first <= character && character <= range.second; });
}

template <class Text>
Ranges eachOf(const Text& characters) {
  Ranges ranges;
  for (const char32_t character : characters) ranges.emplace_back(character, character);
  return ranges;
}

std::string spell(char32_t character) {
  if (character < 0x80 && std::isalnum(static_cast<int>(character)) != 0) return {static_cast<char>(character)};
  return fmt::format("\\u{{{:x}}}", static_cast<uint32_t>(character));
}

// Empty if none of them can be written.
std::string classPattern(const Ranges& wanted, const Escaping& escaping) {
  Ranges unwritable = eachOf(escaping.unwritable);
  unwritable.emplace_back(0xD800, 0xDFFF);
  Ranges ranges = without(wanted, unwritable);
  std::string escapes;
  if (escaping.json) {
    for (const auto& [plain, escaped] :
         {std::pair{U'"', U'"'}, {U'\\', U'\\'}, {U'\n', U'n'}, {U'\r', U'r'}, {U'\t', U't'}}) {
      if (includes(ranges, plain)) escapes += spell(escaped);
    }
    ranges = without(ranges, {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}});
  }
  std::string pattern = escapes.empty() ? "" : "\\\\[" + escapes + "]";
  // A range that spans two lengths of UTF-8 would let overlong forms in.
  for (const auto& [first, last] : {Range{0, 0x7FF}, {0x800, 0xFFFF}, {0x10000, kLastCharacter}}) {
    std::string plain;
    for (const Range& range : ranges) {
      const char32_t low = std::max(range.first, first);
      const char32_t high = std::min(range.second, last);
      if (low <= high) plain += low == high ? spell(low) : spell(low) + "-" + spell(high);
    }
    if (!plain.empty()) pattern += (pattern.empty() ? "[" : "|[") + plain + "]";
  }
  return pattern.empty() ? "" : "(" + pattern + ")";
}

// A part of the pattern.
struct Piece {
  std::string text;
  Count length{0, 0};
  int64_t positions = 0;  // once its repetitions are written out
};

struct Term {
  Piece atom;
  Count count{1, 1};
};

int64_t capped(int64_t count) { return std::min(count, Count::kUnbounded); }

// A sum of these is unbounded once it reaches the cap, and cannot overflow.
Count lengthOf(const Term& term) {
  return {capped(term.atom.length.least * term.count.least), capped(term.atom.length.most * term.count.most)};
}

Count summedLength(const std::vector<Term>& terms) {
  Count sum{0, 0};
  for (const Term& term : terms) sum = {sum.least + lengthOf(term).least, sum.most + lengthOf(term).most};
  return sum;
}

Count capped(Count length) { return {capped(length.least), capped(length.most)}; }

Piece join(const std::vector<Term>& terms) {
  Piece whole{.length = capped(summedLength(terms))};
  for (const auto& [atom, count] : terms) {
    if (count.most == 0) continue;
    whole.text += count.repeat(atom.text);
    const int64_t copies = count.most < Count::kUnbounded ? count.most : count.least + 1;
    whole.positions = capped(whole.positions + atom.positions * std::min(copies, kUnrolledRepeats));
  }
  return whole;
}

class Translator {
 public:
  Translator(std::string_view pattern, const PatternOptions& options)
      : pattern_(pattern), rest_(pattern), options_(options) {}

  std::string run() {
    const Piece whole = alternatives(0);
    if (!rest_.empty()) invalid("has a ) with no (");
    return whole.text;
  }

 private:
  [[noreturn]] void invalid(std::string_view problem) const {
    fail(ErrorKind::kInvalidInput, "the pattern \"{}\" {}. Rewrite it.", printable(pattern_), problem);
  }

  [[noreturn]] void unsupported(std::string_view what) const {
    fail(ErrorKind::kUnsupported, "the pattern \"{}\" uses {}, which is not supported. Rewrite it without.",
         printable(pattern_), what);
  }

  void checkPositions(int64_t positions) const {
    if (positions <= kMaxPositions) return;
    invalid(fmt::format("is longer than {} characters once its repetitions are written out", kMaxPositions));
  }

  bool skip(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t take() {
    if (rest_.empty()) invalid("ends too soon");
    const Utf8Char next = decodeUtf8(rest_);
    rest_.remove_prefix(next.length);
    return next.codePoint;
  }

  Piece alternatives(int depth) {
    if (depth > kMaxGuideDepth) invalid(fmt::format("nests more than {} levels deep", kMaxGuideDepth));
    Piece whole{.length = {Count::kUnbounded, 0}};
    bool optional = false;
    do {
      const Piece branch = depth == 0 ? topBranch() : join(sequence(depth));
      optional = optional || branch.text.empty();
      whole.text += (whole.text.empty() || branch.text.empty() ? "" : "|") + branch.text;
      whole.length = {std::min(whole.length.least, branch.length.least),
                      std::max(whole.length.most, branch.length.most)};
      whole.positions += branch.positions;
      checkPositions(whole.positions);
    } while (skip("|"));
    if (!whole.text.empty()) whole.text = fmt::format(fmt::runtime(optional ? "(({}){{0,1}})" : "({})"), whole.text);
    return whole;
  }

  Piece topBranch() {
    const bool fromStart = skip("^") || skip("\\A");
    std::vector<Term> terms = sequence(0);
    const bool toEnd = skip("$") || skip("\\Z") || skip("\\z");
    if (!rest_.empty() && !rest_.starts_with('|') && !rest_.starts_with(')')) unsupported("an anchor in the middle");
    using Ends = PatternOptions::Ends;
    if (options_.ends == Ends::kOpen || (options_.ends == Ends::kOpenOppositeAnchor && fromStart != toEnd)) {
      const Term anything{character({{0, kLastCharacter}}), {}};
      if (!fromStart) terms.insert(terms.begin(), anything);
      if (!toEnd) terms.push_back(anything);
    }
    fitLength(terms);
    return join(terms);
  }

  // Lengths are met by narrowing one repetition of single characters, which leaves some of the strings that would do.
  void fitLength(std::vector<Term>& terms) const {
    const Count wanted = options_.length;
    const Count sum = summedLength(terms);
    if (sum.least >= wanted.least && capped(sum.most) <= wanted.most) return;
    for (Term& term : terms) {
      if (term.atom.length.least != 1 || term.atom.length.most != 1) continue;
      const Count given = term.count;
      const Count others = capped(Count{sum.least - given.least, sum.most - given.most});
      term.count = {std::max(given.least, wanted.least - others.least),
                    std::min(given.most, wanted.most < Count::kUnbounded ? wanted.most - others.most : wanted.most)};
      if (term.count.least <= term.count.most) return;
      term.count = given;
    }
    unsupported("a shape that cannot be combined with minLength or maxLength");
  }

  bool atEndAnchor() const { return rest_.starts_with('$') || rest_.starts_with("\\Z") || rest_.starts_with("\\z"); }

  std::vector<Term> sequence(int depth) {
    std::vector<Term> terms;
    while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')' && !(depth == 0 && atEndAnchor())) {
      Term term{atom(depth)};
      if (const std::optional<Count> count = quantifier()) {
        term.count = *count;
        if (rest_.starts_with('+')) unsupported("a possessive quantifier");
        skip("?");
      }
      if (!term.atom.text.empty()) terms.push_back(std::move(term));
    }
    return terms;
  }

  std::optional<int64_t> number(int base = 10, size_t mostDigits = std::string_view::npos) {
    uint32_t value = 0;
    const std::string_view digits = rest_.substr(0, mostDigits);
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
    if (end == digits.data()) return std::nullopt;
    rest_.remove_prefix(end - digits.data());
    return error == std::errc() ? value : UINT32_MAX;
  }

  std::optional<Count> quantifier() {
    if (skip("*")) return Count{};
    if (skip("+")) return Count{1};
    if (skip("?")) return Count{0, 1};
    const std::string_view start = rest_;
    if (!skip("{")) return std::nullopt;
    const std::optional<int64_t> least = number();
    const std::optional<int64_t> most = skip(",") ? number() : least;
    if ((!least && !most) || !skip("}")) {
      rest_ = start;  // a brace that opens no count is a character
      return std::nullopt;
    }
    if (std::max(least, most) > kMaxRepeats) invalid(fmt::format("repeats something more than {} times", kMaxRepeats));
    if (most && least > most) invalid("has a count whose least is above its most");
    return Count{least.value_or(0), most.value_or(Count::kUnbounded)};
  }

  Piece atom(int depth) {
    if (skip("(")) return group(depth);
    if (skip("[")) return character(characterClass());
    if (skip(".")) return character(complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}));
    if (rest_[0] == '^' || rest_[0] == '$') unsupported("an anchor in the middle");
    if (quantifier()) invalid("has a quantifier with nothing to repeat");
    return character(classItem());
  }

  Piece group(int depth) {
    if (skip("?=") || skip("?!")) unsupported("a lookahead");
    if (skip("?<=") || skip("?<!")) unsupported("a lookbehind");
    if (skip("?<") || skip("?P<")) {
      while (take() != '>') continue;
    } else if (skip("?") && !skip(":")) {
      unsupported("flags or a special group");
    }
    Piece inner = alternatives(depth + 1);
    if (!skip(")")) invalid("has a ( with no )");
    return inner;
  }

  Piece character(const Ranges& ranges) {
    checkPositions(++characters_);
    std::string text = classPattern(ranges, options_.escaping);
    if (text.empty()) unsupported("a character that cannot be written here");
    // Many ranges make a position as costly as several.
    return {std::move(text), {1, 1}, 1 + static_cast<int64_t>(ranges.size()) / 16};
  }

  Ranges characterClass() {
    const bool negated = skip("^");
    Ranges ranges;
    while (!skip("]")) {
      if (rest_.starts_with("[:")) unsupported("a POSIX class");
      Ranges item = classItem();
      const auto isSingle = [](const Ranges& some) { return some.size() == 1 && some[0].first == some[0].second; };
      if (isSingle(item) && !rest_.starts_with("-]") && skip("-")) {
        const Ranges end = classItem();
        if (!isSingle(end) || end[0].first < item[0].first) invalid("has a range that is out of order");
        item[0].second = end[0].first;
      }
      ranges.insert(ranges.end(), item.begin(), item.end());
    }
    return negated ? complement(std::move(ranges)) : ranges;
  }

  Ranges classItem() {
    char32_t single = take();
    if (single != '\\') return {{single, single}};
    const char32_t letter = take();
    Ranges ranges;
    if (letter == 'd' || letter == 'D') ranges = {{'0', '9'}};
    if (letter == 'w' || letter == 'W') ranges = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    if (letter == 's' || letter == 'S') ranges = {{'\t', '\r'}, {' ', ' '}};
    if (letter == 'D' || letter == 'W' || letter == 'S') return complement(withDisputed(letter, std::move(ranges)));
    if (!ranges.empty()) return ranges;
    single = escapedCharacter(letter);
    return {{single, single}};
  }

  // Engines differ on whether these are spaces, so they count as neither that nor its opposite.
  static Ranges withDisputed(char32_t letter, Ranges ranges) {
    if (letter != 'S') return ranges;
    const Ranges others = eachOf(std::u32string_view(U"\x85\xA0\x1680\x2028\x2029\x202F\x205F\x3000\xFEFF"));
    ranges.insert(ranges.end(), others.begin(), others.end());
    ranges.insert(ranges.end(), {{0x1C, 0x1F}, {0x2000, 0x200A}});
    return ranges;
  }

  char32_t escapedCharacter(char32_t letter) {
    if (const size_t at = std::u32string_view(U"nrtfv0").find(letter); at != std::u32string_view::npos) {
      return U"\n\r\t\f\v"[at];
    }
    if (letter == 'x' || letter == 'u') {
      const bool braced = skip("{");
      const std::optional<int64_t> code = number(16, braced ? 6 : (letter == 'x' ? 2 : 4));
      if (!code || *code > kLastCharacter || (braced && !skip("}"))) invalid("has a broken character code");
      return static_cast<char32_t>(*code);
    }
    if (letter == 'b' || letter == 'B') unsupported("a word boundary");
    if (letter == 'p' || letter == 'P') unsupported("a Unicode property");
    if (letter == 'k' || (letter >= '1' && letter <= '9')) unsupported("a backreference");
    if (letter < 0x80 && std::isalpha(static_cast<int>(letter)) != 0) {
      unsupported(fmt::format("the escape \\{}", static_cast<char>(letter)));
    }
    return letter;
  }

  std::string_view pattern_;
  std::string_view rest_;
  const PatternOptions& options_;
  int64_t characters_ = 0;  // read so far, so that a long pattern is refused before all of it is translated
};

}  // namespace

std::string translatePattern(std::string_view pattern, const PatternOptions& options) {
  return Translator(pattern, options).run();
}

std::string anyCharacter(const Escaping& escaping, std::u32string_view except) {
  return classPattern(complement(eachOf(except)), escaping);
}

std::string literalPattern(std::u32string_view text, const Escaping& escaping) {
  std::string pattern;
  for (const char32_t character : text) pattern += classPattern({{character, character}}, escaping);
  return pattern;
}

}  // namespace reprise
