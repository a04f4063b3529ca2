#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace reprise {

struct Checkpoint;

// Checked access to the keys under a GGUF's architecture, such as "block_count" for llama.block_count. Without a
// fallback, a key must be there.
class GgufKeys {
 public:
  // Both are borrowed.
  GgufKeys(const Checkpoint& checkpoint, std::string_view architecture)
      : checkpoint_(checkpoint), architecture_(architecture) {}

  const Checkpoint& checkpoint() const { return checkpoint_; }

  bool has(std::string_view key) const;
  bool isList(std::string_view key) const;
  int size(std::string_view key, int max, std::optional<int64_t> fallback = {}) const;  // from 1
  int count(std::string_view key, int max) const;                                       // from 0, as where it is absent
  // From 0. The key holds a list of numbers or booleans, or one number for all layers.
  std::vector<int> perLayer(std::string_view key, size_t layers, int max, std::optional<int64_t> fallback = {}) const;
  std::vector<int64_t> integers(std::string_view key) const;
  double positive(std::string_view key, std::optional<double> fallback = {}) const;
  std::optional<double> number(std::string_view key) const;
  std::optional<bool> flag(std::string_view key) const;
  std::optional<std::string_view> text(std::string_view key) const;

  // For a key that changes the maths unless it is absent, 0 or `supported`.
  void allowOnly(std::string_view key, float supported) const;

  // "llama.block_count in model.gguf"
  std::string describe(std::string_view key) const;

 private:
  std::string fullName(std::string_view key) const;
  int checkedCount(std::string_view key, int64_t value, int max) const;
  template <class T>
  T required(std::string_view key, std::optional<T> value, std::optional<T> fallback) const;

  const Checkpoint& checkpoint_;
  std::string_view architecture_;
};

}  // namespace reprise
