#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/utf8.h"
#include "formats/json.h"

// Typed access to tokenizer settings, where null counts as absent and a wrong type is reported by its key.
namespace reprise {

inline const Json& field(const Json& object, std::string_view key) {
  static const Json kAbsent;
  const auto found = object.find(std::string(key));
  return found == object.end() ? kAbsent : *found;
}

inline const Json& typedField(const Json& object, std::string_view key, Json::value_t type) {
  const Json& value = field(object, key);
  if (value.is_null() || value.type() == type) return value;
  fail(ErrorKind::kInvalidInput, "\"{}\" must be of type {}, not {}", printable(key), Json(type).type_name(),
       value.type_name());
}

inline bool boolField(const Json& object, std::string_view key, bool fallback = false) {
  const Json& value = typedField(object, key, Json::value_t::boolean);
  return value.is_null() ? fallback : value.get<bool>();
}

inline std::string stringField(const Json& object, std::string_view key, std::string_view fallback = "") {
  const Json& value = typedField(object, key, Json::value_t::string);
  return value.is_null() ? std::string(fallback) : value.get<std::string>();
}

// Null, which iterates as empty, where absent.
inline const Json& listField(const Json& object, std::string_view key) {
  return typedField(object, key, Json::value_t::array);
}

[[noreturn]] inline void refuse(std::string_view what, std::string_view name, std::string_view supported) {
  fail(ErrorKind::kUnsupported, "its {} is \"{}\", and Reprise supports only {}", what, printable(name), supported);
}

}  // namespace reprise
