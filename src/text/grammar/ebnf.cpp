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

constexpr size_t kMaxRules = 2'000;
constexpr int64_t kMaxElements = 50'000;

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

std::string Ebnf::regex(std::string_view pattern) {
  return pattern.empty() ? literal("") : rule("Regex(" + inQuotes(pattern) + ")");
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

void Ebnf::define(const std::string& name, const std::string& body) { text_ += name + " ::= " + body + "\n"; }

void checkEbnf(std::string_view grammar) {
  size_t rules = 0;
  std::vector<int64_t> elements{0};  // in each open group, with repetitions written out
  int64_t last = 0;                  // in what a count would repeat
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
    if (lexeme == "=") ++rules;
    if (lexeme == "(") {
      elements.push_back(0);
    } else if (lexeme == ")" && elements.size() > 1) {
      last = elements.back();
      elements.pop_back();
      elements.back() += last;
    } else if (lexeme[0] == '{') {
      const int64_t count = largestNumber(lexeme);
      if (count > kMaxRepeats) {
        fail(ErrorKind::kInvalidInput, "the grammar repeats something more than {} times. Use * or +.", kMaxRepeats);
      }
      elements.back() += last * (std::min(count, kUnrolledRepeats) - 1);
    } else if (lexeme[0] == '"' || lexeme[0] == '[' || isNameByte(lexeme[0])) {
      elements.back() += last = 1;
    }
    if (rules > kMaxRules || elements.size() > kMaxGuideDepth || elements.back() > kMaxElements) {
      fail(ErrorKind::kInvalidInput,
           "the grammar has more than {} rules, {} levels of brackets or {} elements once its repetitions are written "
           "out. Simplify it.",
           kMaxRules, kMaxGuideDepth, kMaxElements);
    }
    previous = lexeme;
  }
}

}  // namespace reprise
