// The filters of strings, numbers and any value.
#include <algorithm>
#include <cmath>

#include "base/utf8.h"
#include "text/jinja/builtins.h"
#include "text/jinja/characters.h"
#include "text/jinja/interpolation.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace reprise::jinja {
namespace {

using Self = const Value&;
using Args = const Arguments&;

Value orDefault(Self self, Args arguments) {
  const bool lacking = self.is(Kind::kUndefined) || (arguments.get(1, "boolean").isTrue() && !self.isTrue());
  return lacking ? arguments.get(0, "default_value", Text()) : self;
}

template <LetterCase kCase>
Value printInCase(Self self, Args /*arguments*/) {
  return changeCase(toString(self).text(), kCase);
}

Value replaceInPrinted(Self self, Args arguments) {
  const Value count = arguments.get(2, "count");
  return replace(toString(self).text(), toString(arguments.require(0, "old")).view(),
                 toString(arguments.require(1, "new")).text(), count.isMissing() ? -1 : count.integer());
}

// An indent is given as its text or as a count of spaces.
Value indentation(Self width) {
  return width.is(Kind::kString) ? width : pad(Text(), width.integer(), ' ', Side::kLeft);
}

Value indent(Self self, Args arguments) {
  const Value prefix = indentation(arguments.get(0, "width", 4));
  const bool indentsBlank = arguments.get(2, "blank").isTrue();
  const Items lines = splitLines(self.text().copy().append("\n"), false);
  Text result;
  for (const Value& line : lines) {
    const bool isFirst = &line == lines.data();
    if (!isFirst) result.append("\n");
    if (isFirst ? arguments.get(1, "first").isTrue() : indentsBlank || line.isTrue()) result.append(prefix.text());
    result.append(line.text());
  }
  return result;
}

Value shorten(Self self, Args arguments) {
  const Value length = arguments.get(0, "length", 255);
  const Value ending = arguments.get(2, "end", Text("..."));
  if (!less(add(length, arguments.get(3, "leeway", 5)), self.length())) return self;
  Value kept = getSlice(self, nullptr, add(length, negate(ending.length())), nullptr);
  if (!arguments.get(1, "killwords").isTrue()) kept = split(kept.text(), Text(" "), 1, Side::kRight).front();
  return add(kept, ending);
}

Value countWords(Self self, Args /*arguments*/) {
  size_t words = 0;
  bool inWord = false;
  forEachCharacter(toString(self).view(), [&](Character c) {
    const bool wasInWord = std::exchange(inWord, isLetter(c.code) || isDigit(c.code) || c.code == '_');
    if (inWord && !wasInWord) ++words;
  });
  return words;
}

Value interpolateArguments(Self self, Args arguments) {
  const Value values =
      arguments.named.empty() ? Value(arguments.positional, ListKind::kTuple) : collectEntries(arguments);
  return formatWithPercent(toString(self).text(), values);
}

Value escape(Self self, Args /*arguments*/) {
  return self.isMarkup() ? self : Value::markup(escapeHtml(toString(self).text()));
}

// The arguments are those of the filter that `transformers` puts in place of Jinja's.
Value dumpJson(Self self, Args arguments) {
  JsonStyle style{.asciiOnly = arguments.get(0, "ensure_ascii").isTrue(),
                  .sortKeys = arguments.get(3, "sort_keys").isTrue()};
  const Value width = arguments.get(1, "indent");
  if (!width.isMissing()) style.indent = indentation(width);
  const Value separators = arguments.get(2, "separators");
  style.itemSeparator = separators.isMissing() ? Text(width.isMissing() ? ", " : ",") : getItem(separators, 0);
  style.keySeparator = separators.isMissing() ? Text(": ") : getItem(separators, 1);
  return toJson(self, style);
}

std::optional<double> readNumber(Self self) {
  self.requireDefined();
  if (self.is(Kind::kString)) return parseFloat(self.view());
  return self.isNumber() ? std::optional(self.number()) : std::nullopt;
}

Value toInteger(Self self, Args arguments) {
  if (self.isWhole()) return self.integer();
  if (self.is(Kind::kString)) {
    const auto base = static_cast<int>(std::clamp<int64_t>(arguments.get(1, "base", 10).integer(), 2, 36));
    if (const auto integer = parseInteger(self.view(), base)) return *integer;
  }
  const auto number = readNumber(self);
  return number && std::isfinite(*number) ? truncate(*number) : arguments.get(0, "default", 0);
}

Value toFloat(Self self, Args arguments) {
  const auto number = readNumber(self);
  return number ? *number : arguments.get(0, "default", 0.0);
}

Value roundNumber(Self self, Args arguments) {
  const int64_t digits = std::clamp<int64_t>(arguments.get(0, "precision", 0).integer(), -100, 100);
  const double scale = std::pow(10.0, static_cast<double>(digits));
  const Value method = arguments.get(1, "method", Text("common"));
  if (method.view() == "ceil") return std::ceil(self.number() * scale) / scale;
  if (method.view() == "floor") return std::floor(self.number() * scale) / scale;
  if (digits < 0) {
    const double unit = std::pow(10.0, static_cast<double>(-digits));
    const Value rounded = std::nearbyint(self.number() / unit) * unit;
    return self.isWhole() ? truncate(rounded) : rounded;
  }
  if (self.isWhole()) return self.integer();
  // Printing rounds the exact value, as Python does. Scaling would round twice.
  Budget::spend(16);
  return parseFloat(fmt::format("{:.{}f}", self.number(), digits)).value_or(self.number());
}

}  // namespace

Builtin findFilter(std::string_view name) {
  static const Builtins kFilters{
      {"abs", [](Self v, Args) { return v.number() < 0 ? negate(v) : add(0, v); }},
      {"capitalize", printInCase<LetterCase::kCapitalized>},
      {"center",
       [](Self v, Args a) -> Value {
         return pad(toString(v).text(), a.get(0, "width", 80).integer(), ' ', Side::kBoth);
       }},
      {"d", orDefault},
      {"default", orDefault},
      {"e", escape},
      {"escape", escape},
      {"float", toFloat},
      {"format", interpolateArguments},
      {"indent", indent},
      {"int", toInteger},
      {"lower", printInCase<LetterCase::kLower>},
      {"replace", replaceInPrinted},
      {"round", roundNumber},
      {"safe", [](Self v, Args) { return Value::markup(toString(v).text().copy()); }},
      {"string", [](Self v, Args) { return toString(v); }},
      {"title", printInCase<LetterCase::kWordsCapitalized>},
      {"tojson", dumpJson},
      {"trim", [](Self v, Args a) -> Value { return strip(toString(v).text(), a.get(0, "chars"), Side::kBoth); }},
      {"truncate", shorten},
      {"upper", printInCase<LetterCase::kUpper>},
      {"wordcount", countWords},
  };
  const Builtin filter = lookUp(kFilters, name);
  return filter != nullptr ? filter : findSequenceFilter(name);
}

Value applyFilter(std::string_view name, const Value& self, const Arguments& arguments) {
  const Budget::Frame frame;  // `map` applies filters in turn
  const Builtin filter = findFilter(name);
  if (filter == nullptr) fail(ErrorKind::kUnsupported, "the filter '{}' is not supported", printable(name));
  return filter(self, arguments);
}

}  // namespace reprise::jinja
