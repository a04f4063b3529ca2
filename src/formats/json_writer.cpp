#include "formats/json_writer.h"

#include <fmt/core.h>

#include <cstdint>
#include <nlohmann/json.hpp>

#include "base/utf8.h"

namespace reprise {
namespace {

void appendCharacter(std::string& json, char32_t code) {
  if (const size_t which = std::u32string_view(U"\"\\\b\f\n\r\t").find(code); which != std::u32string_view::npos) {
    json += '\\';
    json += R"("\bfnrt)"[which];
  } else if (code < ' ' || code == 0x85 || code == 0x2028 || code == 0x2029) {
    // Readers that cut lines with Python's `splitlines` take the last three for line ends.
    json += fmt::format("\\u{:04x}", static_cast<uint32_t>(code));
  } else {
    appendUtf8(json, code);
  }
}

}  // namespace

// nlohmann's writer takes a byte at a time through its decoder, which is most of the time for a long text.
void appendJsonString(std::string& json, std::string_view text) {
  // With room for escapes and for what follows, so that a long text is copied once.
  json.reserve(json.size() + 2 + text.size() + text.size() / 16);
  json += '"';
  while (true) {
    const size_t run = plainJsonPrefix(text);
    json += text.substr(0, run);
    if (run == text.size()) break;
    const Utf8Char next = decodeUtf8(text.substr(run));
    appendCharacter(json, next.codePoint);
    text.remove_prefix(run + next.length);
  }
  json += '"';
}

void appendJson(std::string& json, const Json& value) {
  if (value.is_string()) return appendJsonString(json, value.get_ref<const std::string&>());
  if (!value.is_structured()) {
    // Each dump sets up a writer, which takes longer than a whole number does.
    json += value.is_number_unsigned() ? std::to_string(value.get<uint64_t>()) : value.dump();
    return;
  }
  json += value.is_object() ? '{' : '[';
  for (auto item = value.begin(); item != value.end(); ++item) {
    if (item != value.begin()) json += ',';
    if (value.is_object()) {
      appendJsonString(json, item.key());
      json += ':';
    }
    appendJson(json, *item);
  }
  json += value.is_object() ? '}' : ']';
}

}  // namespace reprise
