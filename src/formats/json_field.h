#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/json.h"

namespace reprise {

// A value in a user's JSON, with the path by which errors name it. Null counts as absent. The JSON must outlive it.
class JsonField {
 public:
  explicit JsonField(const Json& value, std::string path = {}) : value_(&value), path_(std::move(path)) {}

  const Json& json() const { return *value_; }
  const std::string& path() const { return path_; }

  bool given() const;
  bool isString() const;
  bool isNumber() const;
  bool isList() const;
  bool isObject() const;
  // Whether it is this string.
  bool is(std::string_view text) const;

  // These refuse a value of another type. An absent one has no members and no items.
  JsonField operator[](std::string_view key) const;
  std::vector<std::pair<std::string_view, JsonField>> members() const;
  std::vector<JsonField> items() const;

  // For bool, float, std::string, int32_t, int64_t and uint64_t.
  template <class T>
  T as() const;
  template <class T>
  std::optional<T> get() const {
    return given() ? std::optional(as<T>()) : std::nullopt;
  }
  // A list, each item read by `as`.
  template <class T>
  std::vector<T> asList() const;

  // A whole number, which is refused outside this range.
  std::optional<int64_t> within(int64_t least, int64_t most = INT64_MAX) const;
  // Its place among these strings. Any other value is refused.
  size_t choice(const std::vector<std::string_view>& names) const;

  // Compact JSON, with the keys in their order.
  std::string dump() const;

  // "temperature must be a number, but is true."
  [[noreturn]] void refuse(std::string_view wanted) const;

 private:
  const Json* value_;
  std::string path_;
};

}  // namespace reprise
