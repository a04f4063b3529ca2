#include "text/grammar/ebnf.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <vector>

#include "base/error.h"
#include "text/grammar/pattern.h"

namespace reprise {
namespace {

constexpr size_t kMaxGrammarBytes = size_t{2} << 20;
constexpr size_t kMaxRules = 2'000;
constexpr int64_t kMaxElements = 50'000;
// Of the patterns and repetitions that are longer than those of a plain string or number.
constexpr int64_t kMaxCostlyElements = 20'000;
constexpr int64_t kCheapElements = 64;

// They name tokens by id, or take patterns that nothing has checked.
constexpr std::array<std::string_view, 6> kMacros{"Token", "ExcludeToken", "TokenTagDispatch",
                                                  "Regex", "Substring",    "TagDispatch"};

std::string inQuotes(std::string_view text) {
  std::string out = "\"";
  for (const char byte : text) {
    if (byte == '"' || byte == '\\') out += '\\';
    out += static_cast<uint8_t>(byte) < ' ' ? fmt::format("\\u{:04x}", static_cast<int>(byte)) : std::string(1, byte);
  }
  return out + '"';
}

bool isNameByte(char byte) {
  return std::isalnum(static_cast<uint8_t>(byte)) != 0 || byte == '_' || byte == '-' || byte == '.';
}

// The length of the string, class, comment, count or name that starts the text, or else 1.
size_t lexemeLength(std::string_view text) {
  if (isNameByte(text[0])) return std::ranges::find_if_not(text, isNameByte) - text.begin();
  const size_t kind = std::string_view("\"[#{").find(text[0]);
  if (kind == std::string_view::npos) return 1;
  size_t at = 1;
  while (at < text.size() && text[at] != "\"]\n}"[kind]) at += kind < 2 && text[at] == '\\' ? 2 : 1;
  return std::min(at + 1, text.size());
}

int64_t largestNumber(std::string_view text) {
  int64_t largest = 1;
  for (const char* at = text.data(); at < text.data() + text.size();) {
    uint32_t number = 0;
    const auto [end, error] = std::from_chars(at, text.data() + text.size(), number);
    largest = std::max<int64_t>(largest, error == std::errc::result_out_of_range ? Count::kUnbounded : number);
    at = std::max(end, at + 1);
  }
  return largest;
}

// Counts the elements of a grammar or a regex, with its repetitions written out.
class ElementCounter {
 public:
  void add(std::string_view lexeme) {
    if (lexeme == "(") {
      groups_.push_back(0);
    } else if (lexeme == ")" && groups_.size() > 1) {
      last_ = groups_.back();
      groups_.pop_back();
      groups_.back() += last_;
    } else if (lexeme[0] == '{') {
      groups_.back() += last_ * (std::min(largestNumber(lexeme), kUnrolledRepeats) - 1);
    } else if (lexeme[0] == '"' || lexeme[0] == '[' || isNameByte(lexeme[0])) {
      groups_.back() += last_ = 1;
    }
  }

  int64_t count() const { return groups_.back(); }
  size_t depth() const { return groups_.size(); }

 private:
  std::vector<int64_t> groups_{0};  // the count in each that is open
  int64_t last_ = 0;                // in what a repetition would repeat
};

}  // namespace

Count Count::after(int64_t times) const {
  return {std::max<int64_t>(least - times, 0), most < kUnbounded ? most - times : most};
}

std::string Count::repeat(const std::string& atom) const {
  if (most < kUnbounded) return least == 1 && most == 1 ? atom : fmt::format("{}{{{},{}}}", atom, least, most);
  if (least > 1) return fmt::format("{0}{{{1}}}{0}*", atom, least);
  return atom + (least == 0 ? "*" : "+");
}

std::string Ebnf::literal(std::string_view text) const {
  const size_t at = std::ranges::find_if(text, Markers::isMarker) - text.begin();
  if (at == text.size()) return inQuotes(text);
  return fmt::format("{} Token({}) {}", inQuotes(text.substr(0, at)), markers_.tokenOf(text[at]),
                     literal(text.substr(at + 1)));
}

void Ebnf::charge(int64_t elements) {
  if (elements <= kCheapElements) return;
  if (cost_ + elements > kMaxCostlyElements) {
    fail(ErrorKind::kInvalidInput,
         "the guide's patterns, ranges and counts come to more than {} elements when written out. Use fewer.",
         kMaxCostlyElements);
  }
  cost_ += elements;
}

std::string Ebnf::regex(std::string_view pattern) {
  if (pattern.empty()) return literal("");
  const std::string body = "Regex(" + inQuotes(pattern) + ")";
  if (!names_.contains(body)) {
    ElementCounter counter;
    for (size_t length = 0; !pattern.empty(); pattern.remove_prefix(length)) {
      // A regex has no strings, so its quotes open none.
      length = pattern[0] == '"' ? 1 : lexemeLength(pattern);
      counter.add(pattern.substr(0, length));
    }
    charge(counter.count());
  }
  return rule(body);
}

std::string Ebnf::repeat(const std::string& name, Count count) {
  const std::string body = count.repeat(name);
  if (!names_.contains(body))
    charge(std::min(count.most < Count::kUnbounded ? count.most : count.least, kUnrolledRepeats));
  return rule(body);
}

std::string Ebnf::finish(const std::string& root) {
  names_.clear();
  return "root ::= " + root + "\n" + std::exchange(text_, {});
}

std::string Ebnf::textWithout(std::string_view end) {
  if (Markers::isMarker(end.front())) return regex(anyCharacter({}) + "*");
  return rule(fmt::format("TagDispatch(excludes=({},))", inQuotes(end)));
}

std::string Ebnf::anyOf(std::span<const std::string> choices) {
  std::string body;
  for (const std::string& choice : choices) body += (body.empty() ? "" : " | ") + choice;
  return rule(body);
}

std::string Ebnf::rule(const std::string& body, const std::string& options) {
  const auto [entry, isNew] = names_.try_emplace(options + body);
  if (isNew) {
    entry->second = newName();
    define(entry->second + options, body);
  }
  return entry->second;
}

std::string Ebnf::newName() { return fmt::format("r{}", count_++); }

void Ebnf::define(const std::string& name, const std::string& body) {
  const std::string line = name + " ::= " + body + "\n";
  checkGrammarBytes(bytes_ += line.size());
  text_ += line;
}

bool Ebnf::isFull() const { return bytes_ > kMaxGrammarBytes; }

void checkGrammarBytes(size_t bytes) {
  if (bytes <= kMaxGrammarBytes) return;
  fail(ErrorKind::kInvalidInput, "the guide or the tools make a grammar of more than {} MiB. Simplify them.",
       kMaxGrammarBytes >> 20);
}

void EbnfChecker::check(std::string_view grammar) {
  ElementCounter counter;
  std::string_view previous;
  for (size_t length = 0; !grammar.empty(); grammar.remove_prefix(length)) {
    length = lexemeLength(grammar);
    const std::string_view lexeme = grammar.substr(0, length);
    if (lexeme[0] == '#' || std::isspace(static_cast<uint8_t>(lexeme[0])) != 0) continue;
    if (std::ranges::find(kMacros, lexeme) != kMacros.end()) {
      fail(ErrorKind::kUnsupported, "the grammar uses {}, which is not supported. Write plain GBNF.", lexeme);
    }
    if ((lexeme == "=" && previous == "(") || (lexeme == ":" && previous.starts_with('['))) {
      fail(ErrorKind::kUnsupported, "the grammar uses a lookahead or a rule option. Write plain GBNF.");
    }
    if (lexeme == "=") ++rules_;
    if (lexeme[0] == '{' && largestNumber(lexeme) > kMaxRepeats) {
      fail(ErrorKind::kInvalidInput, "the grammar repeats something more than {} times. Use * or +.", kMaxRepeats);
    }
    counter.add(lexeme);
    if (rules_ > kMaxRules || counter.depth() > kMaxGuideDepth || elements_ + counter.count() > kMaxElements) {
      fail(ErrorKind::kInvalidInput,
           "the grammar has more than {} rules, {} levels of brackets or {} elements once its repetitions are written "
           "out. Simplify it.",
           kMaxRules, kMaxGuideDepth, kMaxElements);
    }
    previous = lexeme;
  }
  elements_ += counter.count();
}

}  // namespace reprise
