#include "text/grammar/notation.h"

#include <nlohmann/json.hpp>

namespace reprise {

std::string spacedJson(const Json& value) {
  if (!value.is_structured()) return value.dump();
  std::string text;
  for (const auto& [key, item] : value.items()) {
    if (!text.empty()) text += ", ";
    if (value.is_object()) text += Json(key).dump() + ": ";
    text += spacedJson(item);
  }
  return value.is_object() ? "{" + text + "}" : "[" + text + "]";
}

std::string pythonText(const Json& value) {
  if (value.is_boolean()) return value.get<bool>() ? "True" : "False";
  return value.is_null() ? "None" : spacedJson(value);
}

}  // namespace reprise
