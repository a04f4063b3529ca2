#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/json.h"

namespace reprise {

// Far above every published model, and low enough that no product of two overflows or loop runs long.
inline constexpr int kMaxChannels = 1 << 22;  // also the tokens of a vocabulary
inline constexpr int kMaxCount = 1 << 12;     // layers, heads, a head's channels, experts
inline constexpr int kMaxContext = 1 << 30;

// These give the value back, or throw an error about `what`, such as "hidden_size in config.json".
int checkedSize(std::string_view what, int64_t value, int max);
double checkedPositive(std::string_view what, double value);

[[noreturn]] void refuseSetting(std::string_view what, std::string_view value, std::string_view supported);
void requireSetting(std::string_view what, int64_t value, int64_t supported);

// Typed access to an object in a JSON config. A key that is absent or null gives nothing, and any other mismatch is an
// error that names the key and the file.
class Settings {
 public:
  // `object` is borrowed, and may be null.
  Settings(const Json* object, std::string file) : object_(object), file_(std::move(file)) {}

  bool has(std::string_view key) const { return find(key) != nullptr; }
  bool isNull(std::string_view key) const;
  bool empty() const;
  // At most kMaxCount: a key is found by linear search, so reading each of them takes quadratic time.
  std::vector<std::string> keys() const;

  Settings section(std::string_view key) const;
  std::optional<bool> flag(std::string_view key) const;
  std::optional<int64_t> integer(std::string_view key) const;
  std::optional<int> size(std::string_view key, int max) const;   // from 1
  std::optional<int> count(std::string_view key, int max) const;  // from 0
  std::optional<double> number(std::string_view key) const;
  std::optional<double> positive(std::string_view key) const;
  std::optional<std::string> text(std::string_view key) const;
  std::vector<int64_t> integers(std::string_view key) const;  // a lone number is a list of one
  std::vector<double> numbers(std::string_view key) const;
  std::vector<float> floats(std::string_view key, int count) const;  // must be there, and finite
  std::vector<std::string> texts(std::string_view key) const;

  // "rope_scaling.factor in model/config.json"
  std::string describe(std::string_view key) const;

 private:
  const Json* find(std::string_view key) const;
  void expect(bool fits, std::string_view key, std::string_view kind) const;

  const Json* object_;
  std::string file_;
  std::string scope_;
};

}  // namespace reprise
