#include "text/jinja/printing.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "text/jinja/characters.h"
#include "text/jinja/operators.h"

namespace reprise::jinja {
namespace {

std::string formatFloat(double number) {
  Budget::spend(4);
  if (std::isnan(number)) return "nan";
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

// `escape` gives what stands for a character, or nothing for one that stands for itself.
template <class Escape>
void writeQuoted(Text& out, const Text& text, std::string_view quote, Escape escape) {
  out.append(quote);
  size_t copied = 0;
  forEachCharacter(text.view(), [&](Character c) {
    const std::string escaped = escape(c.code);
    if (escaped.empty()) return;
    Budget::spend(4);
    out.append(text, copied, c.begin).append(escaped, text.originAt(c.begin));
    copied = c.end;
  });
  out.append(text, copied, text.size()).append(quote);
}

std::string escapeCommon(char32_t code, char quote) {
  if (code == '\\' || code == static_cast<char32_t>(quote)) return {'\\', static_cast<char>(code)};
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  return code == '\t' ? "\\t" : "";
}

std::string escapeForPython(char32_t code, char quote) {
  std::string common = escapeCommon(code, quote);
  if (!common.empty() || isPrintable(code)) return common;
  const uint32_t number = code;
  if (number < 0x100) return fmt::format("\\x{:02x}", number);
  return number < 0x10000 ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
}

std::string escapeForJson(char32_t code, bool asciiOnly) {
  std::string common = escapeCommon(code, '"');
  if (!common.empty() || (code >= ' ' && (code <= '~' || !asciiOnly))) return common;
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  const uint32_t number = code;
  if (number < 0x10000) return fmt::format("\\u{:04x}", number);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((number - 0x10000) >> 10), 0xDC00 + (number & 0x3FF));
}

void writeRepresentation(Text& out, const Value& value);

void representString(Text& out, const Text& text) {
  const auto has = [&](char c) { return text.view().find(c) != std::string_view::npos; };
  const std::string_view quote = has('\'') && !has('"') ? "\"" : "'";
  writeQuoted(out, text, quote, [&](char32_t code) { return escapeForPython(code, quote[0]); });
}

void representList(Text& out, const Value& list) {
  const bool isTuple = list.listKind() == ListKind::kTuple;
  std::string_view separator;
  out.append(isTuple ? "(" : "[");
  for (const Value& item : list.items()) writeRepresentation(out.append(std::exchange(separator, ", ")), item);
  if (isTuple && list.items().size() == 1) out.append(",");
  out.append(isTuple ? ")" : "]");
}

void representDict(Text& out, const Entries& entries) {
  std::string_view separator;
  out.append("{");
  for (const auto& [key, value] : entries) {
    writeRepresentation(out.append(std::exchange(separator, ", ")), key);
    writeRepresentation(out.append(": "), value);
  }
  out.append("}");
}

std::string representScalar(const Value& value) {
  if (value.is(Kind::kUndefined)) return "Undefined";
  if (value.is(Kind::kNone)) return "None";
  if (value.is(Kind::kBool)) return value.isTrue() ? "True" : "False";
  if (value.is(Kind::kInteger)) return std::to_string(value.integer());
  return value.is(Kind::kFloat) ? formatFloat(value.number()) : fmt::format("<{}>", value.typeName());
}

void writeRepresentation(Text& out, const Value& value) {
  if (value.is(Kind::kString)) return representString(out, value.text());
  if (value.is(Kind::kList)) return representList(out, value);
  if (value.is(Kind::kDict)) return representDict(out, value.entries());
  out.append(representScalar(value));
}

std::string scalarToJson(const Value& value) {
  if (value.is(Kind::kNone)) return "null";
  if (value.is(Kind::kBool)) return value.isTrue() ? "true" : "false";
  if (!value.isNumber()) value.failOnKind("a value that JSON can hold");
  if (std::isnan(value.number())) return "NaN";
  if (std::isinf(value.number())) return value.number() > 0 ? "Infinity" : "-Infinity";
  return representScalar(value);
}

class JsonWriter {
 public:
  JsonWriter(Text& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value) {
    if (value.is(Kind::kString)) return writeString(value.text());
    if (value.is(Kind::kDict)) return writeDict(value);
    if (value.is(Kind::kList)) return writeAll("[", value.items(), "]", [&](const Value& item) { write(item); });
    out_.append(scalarToJson(value));
  }

 private:
  void writeString(const Text& text) {
    writeQuoted(out_, text, "\"", [&](char32_t code) { return escapeForJson(code, style_.asciiOnly); });
  }

  void writeDict(const Value& dict) {
    Items pairs = pairsOf(dict);
    if (style_.sortKeys) std::ranges::stable_sort(pairs, less);
    writeAll("{", pairs, "}", [&](const Value& pair) {
      const Value& key = pair.items()[0];
      write(key.is(Kind::kString) ? key : Text(scalarToJson(key)));
      out_.append(style_.keySeparator.text());
      write(pair.items()[1]);
    });
  }

  template <class WriteItem>
  void writeAll(std::string_view open, const Items& items, std::string_view close, WriteItem writeItem) {
    out_.append(open);
    ++level_;
    for (const Value& item : items) {
      if (&item != items.data()) out_.append(style_.itemSeparator.text());
      startLine();
      writeItem(item);
    }
    --level_;
    if (!items.empty()) startLine();
    out_.append(close);
  }

  void startLine() {
    if (style_.indent.isMissing()) return;
    out_.append("\n");
    for (int i = 0; i < level_; ++i) out_.append(style_.indent.text());
  }

  Text& out_;
  const JsonStyle& style_;
  int level_ = 0;
};

}  // namespace

void print(Text& out, const Value& value) {
  if (value.is(Kind::kString)) {
    out.append(value.text());
  } else if (!value.is(Kind::kUndefined)) {
    writeRepresentation(out, value);
  }
}

Value toString(const Value& value) {
  if (value.is(Kind::kString)) return value;
  Text text;
  print(text, value);
  return text;
}

Text represent(const Value& value) {
  Text text;
  writeRepresentation(text, value);
  return text;
}

Text join(const Items& items, const Text& separator) {
  Text text;
  for (const Value& item : items) {
    if (&item != items.data()) text.append(separator);
    print(text, item);
  }
  return text;
}

Text toJson(const Value& value, const JsonStyle& style) {
  Text text;
  JsonWriter(text, style).write(value);
  return text;
}

}  // namespace reprise::jinja
