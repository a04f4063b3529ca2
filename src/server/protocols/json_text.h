#pragma once

#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "formats/json.h"

namespace reprise::server {

// A JSON value, written as it is made: a stream sends one for each token, and has no use for a tree. It is valid
// whatever goes in, since broken characters become U+FFFD and numbers that are not finite become null.
class JsonText {
 public:
  using Members = std::initializer_list<std::pair<std::string_view, JsonText>>;

  // No value at all: an object leaves such a member out.
  JsonText() = default;

  JsonText(std::nullptr_t) : text_("null") {}
  JsonText(std::string_view text);
  JsonText(const std::string& text) : JsonText(std::string_view(text)) {}
  JsonText(const char* text) : JsonText(std::string_view(text)) {}
  JsonText(bool value) : text_(value ? "true" : "false") {}
  JsonText(float value);
  JsonText(std::integral auto value) : text_(std::to_string(value)) {}
  template <class T>
  JsonText(const std::optional<T>& value) : JsonText(value ? JsonText(*value) : nullptr) {}

  // Text that is JSON already.
  static JsonText raw(std::string json);
  static JsonText of(const Json& tree);

  // This object with further members.
  JsonText with(Members members) &&;
  JsonText with(std::string_view key, const JsonText& value) &&;

  bool given() const { return !text_.empty(); }
  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

JsonText object(JsonText::Members members = {});

template <class Range = std::initializer_list<JsonText>>
JsonText list(const Range& items = {}) {
  std::string text = "[";
  for (const auto& item : items) text.append(text.size() > 1 ? "," : "").append(JsonText(item).text());
  return JsonText::raw(std::move(text) + "]");
}

// For members that are left out, or null, where there is nothing to say.
inline JsonText unlessEmpty(std::string_view text) { return text.empty() ? JsonText() : text; }
inline JsonText nullIfEmpty(std::string_view text) { return text.empty() ? JsonText(nullptr) : text; }

}  // namespace reprise::server
