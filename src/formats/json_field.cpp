#include "formats/json_field.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <type_traits>

#include "base/error.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "base/words.h"
#include "formats/json_writer.h"

namespace reprise {
namespace {

template <class T>
T readInteger(const JsonField& field) {
  constexpr double kLargestExact = 0x1p53;
  const Json& value = field.json();
  if (value.is_number_unsigned()) {
    if (std::in_range<T>(value.get<uint64_t>())) return value.get<T>();
  } else if (value.is_number_integer()) {
    if (std::in_range<T>(value.get<int64_t>())) return value.get<T>();
  } else if (value.is_number_float() && std::trunc(value.get<double>()) == value.get<double>()) {
    // Data frames write whole numbers as 32.0.
    if (std::abs(value.get<double>()) <= kLargestExact && std::in_range<T>(value.get<int64_t>())) return value.get<T>();
  } else {
    field.refuse("a whole number");
  }
  field.refuse(fmt::format("from 0 to {}", std::numeric_limits<T>::max()));
}

std::string describe(const JsonField& field) {
  if (!field.given()) return "missing";
  if (field.isList()) return "a list";
  if (field.isObject()) return "an object";
  // JSON has no spelling for NaN and the infinities.
  return field.json().is_number_float() ? fmt::format("{}", field.json().get<double>()) : printable(field.dump());
}

// A long chat asks for a million of these, so they are not formatted.
std::string pathOfMember(const std::string& path, std::string_view key) {
  std::string whole;
  whole.reserve(path.size() + 1 + key.size());
  whole.append(path).append(path.empty() ? "" : ".").append(key);
  return whole;
}

}  // namespace

bool JsonField::given() const { return !value_->is_null(); }
bool JsonField::isString() const { return value_->is_string(); }
bool JsonField::isNumber() const { return value_->is_number(); }
bool JsonField::isList() const { return value_->is_array(); }
bool JsonField::isObject() const { return value_->is_object(); }
bool JsonField::is(std::string_view text) const { return isString() && value_->get_ref<const std::string&>() == text; }

JsonField JsonField::operator[](std::string_view key) const {
  static const Json kAbsent;
  if (given() && !isObject()) refuse("an object");
  const auto found = value_->find(key);
  return JsonField(found == value_->end() ? kAbsent : *found, pathOfMember(path_, key));
}

std::vector<std::pair<std::string_view, JsonField>> JsonField::members() const {
  if (!given()) return {};
  if (!isObject()) refuse("an object");
  std::vector<std::pair<std::string_view, JsonField>> members;
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    members.emplace_back(key, JsonField(value, pathOfMember(path_, printable(key))));
  }
  return members;
}

std::vector<JsonField> JsonField::items() const {
  if (given() && !isList()) refuse("a list");
  std::vector<JsonField> items;
  items.reserve(value_->size());
  for (const Json& item : *value_) items.emplace_back(item, fmt::format("{}[{}]", path_, items.size()));
  return items;
}

template <class T>
T JsonField::as() const {
  if constexpr (std::is_same_v<T, bool>) {
    if (!value_->is_boolean()) refuse("true or false");
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (!isString()) refuse("a string");
  } else if constexpr (std::is_floating_point_v<T>) {
    if (!isNumber()) refuse("a number");
  } else {
    return readInteger<T>(*this);
  }
  return value_->get<T>();
}

template <class T>
std::vector<T> JsonField::asList() const {
  if (given() && !isList()) refuse("a list");
  std::vector<T> values;
  for (const Json& item : *value_) {
    values.push_back(JsonField(item, fmt::format("{}[{}]", path_, values.size())).as<T>());
  }
  return values;
}

template bool JsonField::as() const;
template float JsonField::as() const;
template std::string JsonField::as() const;
template int32_t JsonField::as() const;
template int64_t JsonField::as() const;
template uint64_t JsonField::as() const;
template std::vector<std::string> JsonField::asList() const;
template std::vector<int32_t> JsonField::asList() const;
template std::vector<int64_t> JsonField::asList() const;

std::optional<int64_t> JsonField::within(int64_t least, int64_t most) const {
  const std::optional<int64_t> number = get<int64_t>();
  if (!number || (*number >= least && *number <= most)) return number;
  refuse(most == INT64_MAX ? fmt::format("at least {}", least) : fmt::format("from {} to {}", least, withCommas(most)));
}

size_t JsonField::choice(const std::vector<std::string_view>& names) const {
  const auto found = std::ranges::find_if(names, [&](std::string_view name) { return is(name); });
  if (found == names.end()) refuse(names.size() == 2 ? listed(names, " or ") : "one of " + listed(names));
  return found - names.begin();
}

std::string JsonField::dump() const {
  std::string text;
  appendJson(text, *value_);
  return text;
}

void JsonField::refuse(std::string_view wanted) const {
  fail(ErrorKind::kInvalidInput, "{} must be {}, but is {}.", path_.empty() ? "the JSON" : path_, wanted,
       describe(*this));
}

}  // namespace reprise
