#include "text/grammar/notation.h"

#include <nlohmann/json.hpp>

#include "formats/json_writer.h"

namespace reprise {

std::string spacedJson(const Json& value) {
  // Templates leave U+2028 and its like as they are, which appendJson does not. For plain text it is quicker.
  if (const auto* string = value.get_ptr<const std::string*>(); string && plainJsonPrefix(*string) < string->size()) {
    return value.dump();
  }
  std::string text;
  if (!value.is_structured()) {
    appendJson(text, value);
    return text;
  }
  for (const auto& [key, item] : value.items()) {
    if (!text.empty()) text += ", ";
    if (value.is_object()) text += spacedJson(key) + ": ";
    text += spacedJson(item);
  }
  return value.is_object() ? "{" + text + "}" : "[" + text + "]";
}

std::string pythonText(const Json& value) {
  if (value.is_boolean()) return value.get<bool>() ? "True" : "False";
  return value.is_null() ? "None" : spacedJson(value);
}

}  // namespace reprise
