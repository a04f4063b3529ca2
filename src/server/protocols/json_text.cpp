#include "server/protocols/json_text.h"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/utf8.h"

namespace reprise::server {
namespace {

void appendString(std::string& json, std::string_view text) {
  json += '"';
  while (!text.empty()) {
    const Utf8Char next = decodeUtf8(text);
    const char32_t code = next.codePoint;
    if (code == '"' || code == '\\' || code == '\n') {
      json += '\\';
      json += code == '\n' ? 'n' : text.front();
    } else if (code < ' ' || code == 0x85 || code == 0x2028 || code == 0x2029) {
      // Clients that cut a stream with Python's `splitlines` take the last three for line ends.
      json += fmt::format("\\u{:04x}", static_cast<uint32_t>(code));
    } else {
      appendUtf8(json, code);
    }
    text.remove_prefix(next.length);
  }
  json += '"';
}

}  // namespace

JsonText::JsonText(std::string_view text) { appendString(text_, text); }

JsonText::JsonText(float value) : text_(std::isfinite(value) ? fmt::format("{}", value) : "null") {}

JsonText JsonText::raw(std::string json) {
  JsonText value;
  value.text_ = std::move(json);
  return value;
}

// In ASCII, which leaves nothing that could pass for a line end.
JsonText JsonText::of(const Json& tree) { return raw(tree.dump(-1, ' ', true, Json::error_handler_t::replace)); }

JsonText JsonText::with(std::string_view key, const JsonText& value) && {
  if (value.given()) {
    text_.pop_back();
    if (text_.size() > 1) text_ += ',';
    appendString(text_, key);
    text_.append(":").append(value.text_).append("}");
  }
  return std::move(*this);
}

JsonText JsonText::with(Members members) && {
  JsonText whole = std::move(*this);
  for (const auto& [key, value] : members) whole = std::move(whole).with(key, value);
  return whole;
}

JsonText object(JsonText::Members members) { return JsonText::raw("{}").with(members); }

}  // namespace reprise::server
