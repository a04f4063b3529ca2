#include "text/hf/json_scanner.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/utf8.h"
#include "formats/json.h"

namespace reprise {

// Returns whether the string has escapes.
bool JsonScanner::skipString() {
  expect('"');
  bool escaped = false;
  size_t at = position_;
  for (; at < text_.size() && text_[at] != '"'; ++at) {
    if (text_[at] != '\\') continue;
    escaped = true;
    ++at;
  }
  position_ = std::min(at, text_.size());
  expect('"');
  return escaped;
}

std::string_view JsonScanner::string(std::string& buffer) {
  peek();
  const size_t begin = position_ + 1;
  const bool escaped = skipString();
  const std::string_view content = text_.substr(begin, position_ - 1 - begin);
  if (!escaped) return content;
  buffer.clear();
  unescape(content, buffer);
  return buffer;
}

void JsonScanner::unescape(std::string_view escaped, std::string& out) const {
  while (!escaped.empty()) {
    if (escaped[0] == '\\') {
      if (const char* wanted = takeJsonEscape(escaped, out)) failHere(fmt::format("expected {}", wanted));
    } else {
      out += escaped[0];
      escaped.remove_prefix(1);
    }
  }
}

int64_t JsonScanner::integer() {
  peek();
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text_.data() + position_, text_.data() + text_.size(), value);
  if (error != std::errc()) failHere("expected an integer");
  position_ = end - text_.data();
  return value;
}

void JsonScanner::skipValue() {
  for (size_t depth = 0;;) {
    const char next = peek();
    const bool closes = next == '}' || next == ']';
    if (next == '\0') failHere("expected more JSON");
    if (depth == 0 && (closes || next == ',')) return;
    if (next == '"') {
      skipString();
      continue;
    }
    if (next == '{' || next == '[') ++depth;
    if (closes) --depth;
    ++position_;
  }
}

void JsonScanner::failHere(std::string_view problem) const {
  const std::string_view before = text_.substr(0, position_);
  const size_t lineStart = before.rfind('\n') + 1;
  fail(ErrorKind::kInvalidInput, "{}, line {}, column {}: {}{}", sourceName_, std::ranges::count(before, '\n') + 1,
       position_ - lineStart + 1, problem, position_ == text_.size() ? ", but the file is cut short" : "");
}

}  // namespace reprise
