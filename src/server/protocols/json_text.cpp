#include "server/protocols/json_text.h"

#include <fmt/core.h>

#include <cmath>

#include "formats/json_writer.h"

namespace reprise::server {

JsonText::JsonText(std::string_view text) { appendJsonString(text_, text); }

JsonText::JsonText(float value) : text_(std::isfinite(value) ? fmt::format("{}", value) : "null") {}

JsonText JsonText::raw(std::string json) {
  JsonText value;
  value.text_ = std::move(json);
  return value;
}

JsonText JsonText::of(const Json& tree) {
  JsonText value;
  appendJson(value.text_, tree);
  return value;
}

JsonText JsonText::with(std::string_view key, const JsonText& value) && {
  if (value.given()) {
    text_.pop_back();
    if (text_.size() > 1) text_ += ',';
    appendJsonString(text_, key);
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
