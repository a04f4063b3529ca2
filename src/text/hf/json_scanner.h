#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/ascii.h"

namespace reprise {

// Walks JSON in place. A vocabulary and its merges are too big to build as a tree, or even to lex with the general
// parser, within a quick start.
class JsonScanner {
 public:
  JsonScanner(std::string_view text, std::string_view sourceName) : text_(text), sourceName_(sourceName) {}

  // The first byte of what comes next, or 0 at the end.
  char peek() {
    size_t at = position_;
    while (at < text_.size() && isWhiteSpace(text_[at])) ++at;
    position_ = at;
    return at < text_.size() ? text_[at] : '\0';
  }

  bool accept(char token) {
    if (peek() != token) return false;
    ++position_;
    return true;
  }

  void expect(char token) {
    if (!accept(token)) failHere(std::string("expected ") + token);
  }

  size_t position() const { return position_; }

  // A view of the text, or of `buffer` where the string has escapes.
  std::string_view string(std::string& buffer);
  int64_t integer();

  // Passes over any value, checking only that its brackets close.
  void skipValue();

  // `visit` gets each key, and must read its value.
  template <class Visit>
  void members(Visit visit) {
    std::string buffer;
    items('{', '}', [&] {
      const std::string_view key = string(buffer);
      expect(':');
      visit(key);
    });
  }

  // `visit` must read one element.
  template <class Visit>
  void elements(Visit visit) {
    items('[', ']', visit);
  }

  [[noreturn]] void failHere(std::string_view problem) const;

 private:
  template <class Visit>
  void items(char open, char close, Visit visit) {
    expect(open);
    if (accept(close)) return;
    visit();
    while (accept(',')) visit();
    expect(close);
  }

  bool skipString();
  void unescape(std::string_view escaped, std::string& out) const;

  std::string_view text_;
  std::string_view sourceName_;
  size_t position_ = 0;
};

}  // namespace reprise
