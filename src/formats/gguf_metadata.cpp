#include "formats/gguf_metadata.h"

#include <algorithm>
#include <type_traits>

#include "base/error.h"
#include "base/utf8.h"
#include "formats/gguf_encoding.h"

namespace reprise {
namespace {

using gguf::take;

// Each of these takes one value off `bytes`, or gives nothing where `type` is of another kind.

std::optional<int64_t> takeInteger(GgufType type, std::string_view& bytes) {
  switch (type) {
    case GgufType::kU8:
      return take<uint8_t>(bytes);
    case GgufType::kI8:
      return take<int8_t>(bytes);
    case GgufType::kU16:
      return take<uint16_t>(bytes);
    case GgufType::kI16:
      return take<int16_t>(bytes);
    case GgufType::kU32:
      return take<uint32_t>(bytes);
    case GgufType::kI32:
      return take<int32_t>(bytes);
    // Saturated, so that a caller's range check still sees a huge number.
    case GgufType::kU64:
      return std::min<uint64_t>(take<uint64_t>(bytes), INT64_MAX);
    case GgufType::kI64:
      return take<int64_t>(bytes);
    default:
      return std::nullopt;
  }
}

std::optional<double> takeFloat(GgufType type, std::string_view& bytes) {
  if (type == GgufType::kF32) return take<float>(bytes);
  if (type == GgufType::kF64) return take<double>(bytes);
  return takeInteger(type, bytes);
}

std::optional<bool> takeBool(GgufType type, std::string_view& bytes) {
  if (type != GgufType::kBool) return std::nullopt;
  return take<uint8_t>(bytes) != 0;
}

std::optional<int64_t> takeIntegerOrBool(GgufType type, std::string_view& bytes) {
  if (type == GgufType::kBool) return takeBool(type, bytes);
  return takeInteger(type, bytes);
}

std::optional<std::string_view> takeString(GgufType type, std::string_view& bytes) {
  if (type != GgufType::kString) return std::nullopt;
  const auto length = take<uint64_t>(bytes);
  const std::string_view text = bytes.substr(0, length);
  bytes.remove_prefix(length);
  return text;
}

template <class T, auto kTakeItem>
std::optional<std::vector<T>> takeArray(GgufType type, std::string_view& bytes) {
  if (type != GgufType::kArray) return std::nullopt;
  const auto itemType = take<GgufType>(bytes);
  std::vector<T> items(take<uint64_t>(bytes));
  for (T& item : items) {
    const auto next = kTakeItem(itemType, bytes);
    if (!next) return std::nullopt;
    item = static_cast<T>(*next);
  }
  return items;
}

GgufValue owning(GgufType type, std::string encoded) {
  const auto owner = std::make_shared<const std::string>(std::move(encoded));
  return {type, *owner, owner};
}

template <class T>
void appendValue(std::string& bytes, const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    gguf::append(bytes, value);
  } else {
    gguf::appendString(bytes, value);
  }
}

template <class T>
GgufValue scalarValue(GgufType type, T value) {
  std::string bytes;
  appendValue(bytes, value);
  return owning(type, std::move(bytes));
}

template <class T>
GgufValue arrayValue(GgufType itemType, std::span<const T> items) {
  std::string bytes;
  gguf::append(bytes, itemType);
  gguf::append<uint64_t>(bytes, items.size());
  for (const T& item : items) appendValue(bytes, item);
  return owning(GgufType::kArray, std::move(bytes));
}

}  // namespace

template <class T>
std::optional<T> GgufMetadata::get(std::string_view key, std::string_view kind,
                                   std::optional<T> (*takeValue)(GgufType, std::string_view&)) const {
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) return std::nullopt;
  std::string_view bytes = entry->second.encoded;
  std::optional<T> value = takeValue(entry->second.type, bytes);
  if (!value) {
    fail(ErrorKind::kInvalidInput, "{} in {} is not {}. Download or convert the model again.", printable(key),
         sourceName_, kind);
  }
  return value;
}

std::optional<size_t> GgufMetadata::arraySize(std::string_view key) const {
  const auto entry = entries_.find(key);
  if (entry == entries_.end() || entry->second.type != GgufType::kArray) return std::nullopt;
  std::string_view bytes = entry->second.encoded.substr(sizeof(GgufType));
  return take<uint64_t>(bytes);
}

std::optional<int64_t> GgufMetadata::getInteger(std::string_view key) const {
  return get(key, "an integer", takeInteger);
}

std::optional<double> GgufMetadata::getFloat(std::string_view key) const { return get(key, "a number", takeFloat); }

std::optional<bool> GgufMetadata::getBool(std::string_view key) const { return get(key, "a boolean", takeBool); }

std::optional<std::string_view> GgufMetadata::getString(std::string_view key) const {
  return get(key, "a string", takeString);
}

std::optional<std::vector<int64_t>> GgufMetadata::getIntegers(std::string_view key) const {
  return get(key, "a list of integers", takeArray<int64_t, takeIntegerOrBool>);
}

std::optional<std::vector<float>> GgufMetadata::getFloats(std::string_view key) const {
  return get(key, "a list of numbers", takeArray<float, takeFloat>);
}

std::optional<std::vector<std::string_view>> GgufMetadata::getStrings(std::string_view key) const {
  return get(key, "a list of strings", takeArray<std::string_view, takeString>);
}

void GgufMetadata::setUint32(std::string_view key, uint32_t value) { set(key, scalarValue(GgufType::kU32, value)); }

void GgufMetadata::setFloat(std::string_view key, float value) { set(key, scalarValue(GgufType::kF32, value)); }

void GgufMetadata::setBool(std::string_view key, bool value) { set(key, scalarValue(GgufType::kBool, value)); }

void GgufMetadata::setString(std::string_view key, std::string_view value) {
  set(key, scalarValue(GgufType::kString, value));
}

void GgufMetadata::setInt32s(std::string_view key, std::span<const int32_t> values) {
  set(key, arrayValue(GgufType::kI32, values));
}

void GgufMetadata::setFloats(std::string_view key, std::span<const float> values) {
  set(key, arrayValue(GgufType::kF32, values));
}

void GgufMetadata::setStrings(std::string_view key, std::span<const std::string_view> values) {
  set(key, arrayValue(GgufType::kString, values));
}

void GgufMetadata::setStrings(std::string_view key, std::span<const std::string> values) {
  set(key, arrayValue(GgufType::kString, values));
}

void GgufMetadata::set(std::string_view key, GgufValue value) { entries_[std::string(key)] = std::move(value); }

void GgufMetadata::erase(std::string_view key) { entries_.erase(std::string(key)); }

}  // namespace reprise
