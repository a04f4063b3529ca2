#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace reprise {

// Numbered as in the file.
enum class GgufType : uint32_t { kU8, kI8, kU16, kI16, kU32, kI32, kF32, kBool, kString, kArray, kU64, kI64, kF64 };

// A value as the file encodes it. Nothing is decoded until it is asked for, so a vocabulary costs no memory.
struct GgufValue {
  GgufType type = GgufType::kU8;
  std::string_view encoded;
  std::shared_ptr<const void> owner;  // of `encoded`
};

// The keys and values of a GGUF. Copies are cheap, and share their values.
class GgufMetadata {
 public:
  using Entries = std::map<std::string, GgufValue, std::less<>>;

  GgufMetadata() = default;
  explicit GgufMetadata(std::string sourceName) : sourceName_(std::move(sourceName)) {}

  const Entries& entries() const { return entries_; }
  bool contains(std::string_view key) const { return entries_.contains(key); }
  // Empty unless the key holds an array.
  std::optional<size_t> arraySize(std::string_view key) const;

  // Each is empty where the key is absent, and throws where it holds another kind of value. Integers may have any
  // width, and also count as floats. Views last as long as the entry does, here or in a copy.
  std::optional<int64_t> getInteger(std::string_view key) const;
  std::optional<double> getFloat(std::string_view key) const;
  std::optional<bool> getBool(std::string_view key) const;
  std::optional<std::string_view> getString(std::string_view key) const;
  std::optional<std::vector<int64_t>> getIntegers(std::string_view key) const;  // or booleans, as 0 and 1
  std::optional<std::vector<float>> getFloats(std::string_view key) const;
  std::optional<std::vector<std::string_view>> getStrings(std::string_view key) const;

  // llama.cpp insists on each key's exact type, so the setters name theirs.
  void setUint32(std::string_view key, uint32_t value);
  void setFloat(std::string_view key, float value);
  void setBool(std::string_view key, bool value);
  void setString(std::string_view key, std::string_view value);
  void setInt32s(std::string_view key, std::span<const int32_t> values);
  void setFloats(std::string_view key, std::span<const float> values);
  void setStrings(std::string_view key, std::span<const std::string_view> values);
  void setStrings(std::string_view key, std::span<const std::string> values);
  void set(std::string_view key, GgufValue value);
  void erase(std::string_view key);

 private:
  template <class T>
  std::optional<T> get(std::string_view key, std::string_view kind,
                       std::optional<T> (*takeValue)(GgufType, std::string_view&)) const;

  std::string sourceName_ = "the GGUF";
  Entries entries_;
};

}  // namespace reprise
