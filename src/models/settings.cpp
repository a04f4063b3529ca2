#include "models/settings.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/numbers.h"
#include "base/utf8.h"

namespace reprise {
namespace {

// Some tools write every number as a float.
bool isWhole(const Json& value) {
  return value.is_number() && std::abs(value.get<double>()) <= 0x1p62 && std::fmod(value.get<double>(), 1) == 0;
}

}  // namespace

int checkedSize(std::string_view what, int64_t value, int max) {
  if (value < 1 || value > max) {
    fail(ErrorKind::kInvalidInput, "{} is {}, but must be from 1 to {}. Correct it, or download the model again.", what,
         withCommas(value), withCommas(max));
  }
  return static_cast<int>(value);
}

double checkedPositive(std::string_view what, double value) {
  const bool fitsFloat = value >= std::numeric_limits<float>::min() && value <= std::numeric_limits<float>::max();
  if (!fitsFloat) {
    fail(ErrorKind::kInvalidInput,
         "{} is {}, but must be a finite number above 0. Correct it, or download the model again.", what, value);
  }
  return value;
}

void refuseSetting(std::string_view what, std::string_view value, std::string_view supported) {
  fail(ErrorKind::kUnsupported, "{} is {}, which is not supported. What works: {}.", what, printable(value), supported);
}

void requireSetting(std::string_view what, int64_t value, int64_t supported) {
  if (value != supported) refuseSetting(what, std::to_string(value), std::to_string(supported));
}

const Json* Settings::find(std::string_view key) const {
  if (object_ == nullptr) return nullptr;
  const auto entry = object_->find(std::string(key));
  return entry == object_->end() || entry->is_null() ? nullptr : &*entry;
}

bool Settings::isNull(std::string_view key) const {
  return object_ != nullptr && object_->contains(std::string(key)) && !has(key);
}

bool Settings::empty() const { return object_ == nullptr || object_->empty(); }

std::vector<std::string> Settings::keys() const {
  std::vector<std::string> keys;
  if (object_ == nullptr) return keys;
  if (object_->size() > kMaxCount) {
    fail(ErrorKind::kCapacity, "{} has {} entries, and up to {} work. Join or remove some.", describe("*"),
         withCommas(static_cast<int64_t>(object_->size())), withCommas(kMaxCount));
  }
  for (auto entry = object_->begin(); entry != object_->end(); ++entry) keys.push_back(entry.key());
  return keys;
}

std::string Settings::describe(std::string_view key) const { return fmt::format("{}{} in {}", scope_, key, file_); }

void Settings::expect(bool fits, std::string_view key, std::string_view kind) const {
  if (!fits) {
    fail(ErrorKind::kInvalidInput, "{} must be {}. Correct it, or download the model again.", describe(key), kind);
  }
}

Settings Settings::section(std::string_view key) const {
  Settings inner(find(key), file_);
  expect(inner.object_ == nullptr || inner.object_->is_object(), key, "an object");
  inner.scope_ = fmt::format("{}{}.", scope_, key);
  return inner;
}

std::optional<bool> Settings::flag(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  expect(value->is_boolean(), key, "true or false");
  return value->get<bool>();
}

std::optional<int64_t> Settings::integer(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  expect(isWhole(*value), key, "a whole number of at most 18 digits");
  return value->get<int64_t>();
}

std::optional<int> Settings::size(std::string_view key, int max) const {
  const std::optional<int64_t> value = integer(key);
  return value ? std::optional(checkedSize(describe(key), *value, max)) : std::nullopt;
}

std::optional<int> Settings::count(std::string_view key, int max) const {
  return integer(key) == 0 ? 0 : size(key, max);
}

std::optional<double> Settings::number(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  expect(value->is_number(), key, "a number");
  return value->get<double>();
}

std::optional<double> Settings::positive(std::string_view key) const {
  const std::optional<double> value = number(key);
  return value ? std::optional(checkedPositive(describe(key), *value)) : std::nullopt;
}

std::optional<std::string> Settings::text(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  expect(value->is_string(), key, "a string");
  return value->get<std::string>();
}

std::vector<int64_t> Settings::integers(std::string_view key) const {
  std::vector<int64_t> values;
  const Json* list = find(key);
  if (list == nullptr) return values;
  // Iterating over a JSON number visits the number itself.
  for (const Json& item : *list) {
    expect(!list->is_object() && isWhole(item), key, "a whole number or a list of them");
    values.push_back(item.get<int64_t>());
  }
  return values;
}

std::vector<double> Settings::numbers(std::string_view key) const {
  std::vector<double> values;
  const Json* list = find(key);
  if (list == nullptr) return values;
  for (const Json& item : *list) {
    // One of the ways in which transformers writes it.
    const bool isInfinity = item.is_object() && item.contains("__float__") && item.at("__float__") == "Infinity";
    expect(list->is_array() && (isInfinity || item.is_number()), key, "a list of numbers");
    values.push_back(isInfinity ? std::numeric_limits<double>::infinity() : item.get<double>());
  }
  return values;
}

std::vector<float> Settings::floats(std::string_view key, int count) const {
  const std::vector<double> values = numbers(key);
  const auto fitsFloat = [](double value) { return std::abs(value) <= std::numeric_limits<float>::max(); };
  expect(std::ssize(values) == count && std::ranges::all_of(values, fitsFloat), key,
         fmt::format("a list of {} finite numbers", count));
  return {values.begin(), values.end()};
}

std::vector<std::string> Settings::texts(std::string_view key) const {
  const Json* list = find(key);
  if (list == nullptr) return {};
  const auto isString = [](const Json& item) { return item.is_string(); };
  expect(list->is_array() && std::all_of(list->begin(), list->end(), isString), key, "a list of strings");
  return list->get<std::vector<std::string>>();
}

}  // namespace reprise
