#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/unaligned.h"
#include "formats/gguf_metadata.h"

// What the GGUF reader, writer and metadata agree on.
namespace reprise::gguf {

inline constexpr std::string_view kMagic = "GGUF";
inline constexpr uint32_t kVersion = 3;
inline constexpr size_t kMaxRank = 4;
inline constexpr size_t kDefaultAlignment = 32;
inline constexpr std::string_view kAlignmentKey = "general.alignment";

// By GgufType; 0 where the size varies.
inline constexpr std::array<size_t, 13> kValueBytes = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

// Takes a value off the front of bytes that are known to hold one.
template <class T>
T take(std::string_view& bytes) {
  const T value = loadUnaligned<T>(bytes.data());
  bytes.remove_prefix(sizeof value);
  return value;
}

template <class T>
void append(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

inline void appendString(std::string& bytes, std::string_view text) {
  append<uint64_t>(bytes, text.size());
  bytes += text;
}

}  // namespace reprise::gguf
