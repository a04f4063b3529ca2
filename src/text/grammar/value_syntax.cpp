#include "text/grammar/value_syntax.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <nlohmann/json.hpp>

#include "base/utf8.h"
#include "text/grammar/notation.h"

namespace reprise {
namespace {

// A space, or a line break and its indentation. It is bounded, so that a small model cannot stall in it.
constexpr const char* kSpace = R"(( |\n[ \t]{0,24}){0,1})";
// Surrogates come only in pairs.
constexpr const char* kCodeEscape =
    "u(([0-9a-cA-CeEfF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2}|[dD][89abAB][0-9a-fA-F]{2}\\\\u[dD][c-fC-F][0-9a-fA-F]{2})";
// A raw string ends at a tag, so one of bounded length must do without the tag's first character. That is no loss to a
// short one.
constexpr int64_t kLongestWithoutTags = 256;

bool isBareKey(std::string_view name) {
  return !name.empty() && std::ranges::all_of(name, [](char byte) {
    return std::isalnum(static_cast<uint8_t>(byte)) != 0 || std::string_view("_$.-").find(byte) != std::string::npos;
  });
}

std::u32string charactersOf(std::string_view text) {
  std::u32string characters;
  while (!text.empty()) {
    const Utf8Char next = decodeUtf8(text);
    characters += next.codePoint;
    text.remove_prefix(next.length);
  }
  return characters;
}

std::string inSingleQuotes(const std::string& text) {
  const std::string json = Json(text).dump();
  std::string quoted = "'";
  for (size_t at = 1; at + 1 < json.size(); ++at) {
    if (json[at] == '\'' || (json[at] == '\\' && json[++at] != '"')) quoted += '\\';
    quoted += json[at];
  }
  return quoted + "'";
}

// The ASCII characters that a key without quotes cannot have.
std::string_view notInBareKeys() {
  static const std::string kCharacters = [] {
    std::string characters;
    for (int code = 0; code < 0x80; ++code) {
      if (!isBareKey(std::string(1, static_cast<char>(code)))) characters += static_cast<char>(code);
    }
    return characters;
  }();
  return kCharacters;
}

// Each choice follows a start of the taken names, and then ends or leaves them.
std::string otherThan(const std::vector<std::string>& taken, const Escaping& escaping) {
  constexpr char32_t kEnd = 0x110000;
  struct Start {
    std::string literal;
    std::u32string next;
  };
  std::map<std::u32string, Start> starts{{U"", {"", {kEnd}}}};
  for (const std::string& name : taken) {
    const std::u32string characters = charactersOf(name) + kEnd;
    std::string literal;
    for (size_t at = 0; at < std::min(characters.size(), ValueSyntax::kKeyPrefix); ++at) {
      if (at > 0) {
        const std::string last = literalPattern(characters.substr(at - 1, 1), escaping);
        if (last.empty()) break;
        literal += last;
      }
      starts.try_emplace(characters.substr(0, at), Start{literal}).first->second.next += characters[at];
    }
  }
  std::string leaving;
  std::string ending;
  for (auto& [characters, start] : starts) {
    if (std::erase(start.next, kEnd) == 0) ending += "|" + start.literal;
    leaving += (leaving.empty() ? "" : "|") + start.literal + anyCharacter(escaping, start.next);
  }
  return fmt::format("(({}){}*{})", leaving, anyCharacter(escaping), ending);
}

}  // namespace

bool ValueSyntax::hasBareKeys(Place place) const {
  return notation_ == Notation::kGemma || (place == Place::kArguments && notation_ != Notation::kJson);
}

// The tag that ends a string without escapes, or "" where strings have them.
std::string ValueSyntax::rawEnd(Place place) const { return isXml(place) ? kXmlValueEnd : quote_; }

std::string ValueSyntax::quoted(const std::string& body, char quote, Place place) const {
  if (isXml(place)) return placed(body, place);
  const std::string mark = ebnf_.literal(quote_.empty() ? std::string(1, quote) : quote_);
  return fmt::format("{0} {1} {0}", mark, body);
}

std::string ValueSyntax::placed(const std::string& value, Place place) const {
  return isXml(place) ? value + " " + ebnf_.literal("\n") : value;
}

std::string ValueSyntax::constant(const Json& value, Place place) const {
  if (value.is_structured()) {
    std::string inside;
    for (const auto& [name, item] : value.items()) {
      if (!inside.empty()) inside += " " + separator(Place::kNested) + " ";
      const std::string text = constant(item, Place::kNested);
      inside += value.is_array() ? text : member(key(name, Place::kNested), text, Place::kNested);
    }
    return value.is_array() ? array(inside, inside.empty(), place) : object(inside, inside.empty(), place);
  }
  if (value.is_string() && !rawEnd(place).empty()) return quoted(ebnf_.literal(value.get<std::string>()), '"', place);
  const bool isPython = notation_ == Notation::kPython;
  const std::string text = value.dump();
  std::string other = text;
  if (isPython && value.is_string()) other = inSingleQuotes(value.get<std::string>());
  if (!value.is_string() && (isPython || isXml(place) || (sortsKeys() && value.is_null()))) other = pythonText(value);
  const std::string json = ebnf_.literal(text);
  return placed(other == text ? json : fmt::format("({} | {})", json, ebnf_.literal(other)), place);
}

bool ValueSyntax::passesForNoString(const Json& value, Place place) const {
  if (!isXml(place) || !value.is_string()) return false;
  return Json::accept(value.get<std::string>()) || value == "True" || value == "False" || value == "None";
}

std::string ValueSyntax::escapedString(Count length, char quote) const {
  const bool isPython = notation_ == Notation::kPython;
  std::u32string special{static_cast<char32_t>(quote), '\\'};
  for (char32_t control = 0; control < ' '; ++control) {
    if (!isPython || (control != '\n' && control != '\t')) special += control;
  }
  const std::string unit =
      fmt::format(R"(({}|\\(["\\/bfnrt{}]|{})))", anyCharacter({}, special), isPython ? "'" : "", kCodeEscape);
  std::string body = ebnf_.regex(Count{length.least}.repeat(unit));
  // XGrammar counts the characters as written, which is never fewer than they stand for.
  if (length.most < Count::kUnbounded) body = ebnf_.rule(body, fmt::format("[max_chars={}]", length.most));
  return quoted(body, quote, Place::kNested);
}

std::string ValueSyntax::string(Count length, Place place) const {
  const std::string end = rawEnd(place);
  if (end.empty()) {
    if (notation_ != Notation::kPython) return ebnf_.rule(escapedString(length, '"'));
    return ebnf_.rule(escapedString(length, '\'') + " | " + escapedString(length, '"'));
  }
  if (length.most <= kLongestWithoutTags) return string("[^]*", {.length = length}, place);
  const std::string rest = ebnf_.textWithout(end);
  if (length.least == 0) return isXml(place) ? rest : quoted(rest, '"', place);
  // These cannot begin the closing tag.
  const std::string start = Count{length.least, length.least}.repeat(
      fmt::format("({}|<{})", anyCharacter({}, U"<"), anyCharacter({}, U"</|")));
  return quoted(ebnf_.regex(start) + " " + rest, '"', place);
}

std::string ValueSyntax::string(std::string_view pattern, PatternOptions options, Place place) const {
  const std::string end = rawEnd(place);
  options.escaping = {.json = end.empty(), .unwritable = end.starts_with('<') ? "<" : ""};
  std::string usual = quoted(ebnf_.regex(translatePattern(pattern, options)), '"', place);
  if (notation_ != Notation::kPython) return usual;
  options.escaping.unwritable = "'";
  return ebnf_.rule(usual + " | " + quoted(ebnf_.regex(translatePattern(pattern, options)), '\'', place));
}

std::string ValueSyntax::key(const std::string& name, Place place) const {
  return isXml(place) || (hasBareKeys(place) && isBareKey(name)) ? ebnf_.literal(name) : constant(name, Place::kNested);
}

std::string ValueSyntax::freeKey(const std::vector<std::string>& taken, Place place) const {
  if (hasBareKeys(place)) {
    const std::string bare = ebnf_.regex(otherThan(taken, {.unwritable = notInBareKeys()}));
    return taken.empty() && !isXml(place) ? ebnf_.rule(bare + " | " + string({}, Place::kNested)) : bare;
  }
  if (taken.empty()) return string({}, Place::kNested);
  return quoted(ebnf_.regex(otherThan(taken, {.json = true})), '"', Place::kNested);
}

std::string ValueSyntax::member(const std::string& key, const std::string& value, Place place) const {
  if (isXml(place)) {
    return fmt::format("{} {} {} {} {}", ebnf_.literal(kXmlKeyStart), key, ebnf_.literal(kXmlKeyEnd), value,
                       ebnf_.literal(std::string(kXmlValueEnd) + "\n"));
  }
  const char* colon = !hasBareKeys(place) ? R"(": ")" : (sortsKeys() ? R"(":")" : R"("=")");
  return fmt::format("{} {} {}", key, loose_ ? R"(":" " "?)" : colon, value);
}

std::string ValueSyntax::separator(Place place) const {
  if (isXml(place)) return ebnf_.literal("");
  if (loose_) return R"("," )" + ebnf_.regex(kSpace);
  return ebnf_.literal(sortsKeys() ? "," : ", ");
}

std::string ValueSyntax::bracketed(const char* open, const std::string& inside, bool mayBeEmpty,
                                   const char* close) const {
  std::string empty = ebnf_.literal(std::string(open) + close);
  if (inside.empty()) return empty;
  const std::string space = loose_ ? ebnf_.regex(kSpace) : "";
  const std::string full =
      fmt::format("{} {} {} {} {}", ebnf_.literal(open), space, inside, space, ebnf_.literal(close));
  return ebnf_.rule(mayBeEmpty ? full + " | " + empty : full);
}

std::string ValueSyntax::object(const std::string& members, bool mayBeEmpty, Place place) const {
  if (place != Place::kArguments) return placed(bracketed("{", members, mayBeEmpty, "}"), place);
  return bracketed("", members, mayBeEmpty, isXml(place) ? kXmlEnd : (notation_ == Notation::kPython ? ")" : "}"));
}

std::string ValueSyntax::array(const std::string& items, bool mayBeEmpty, Place place) const {
  return placed(bracketed("[", items, mayBeEmpty, "]"), place);
}

}  // namespace reprise
