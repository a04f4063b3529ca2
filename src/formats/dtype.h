#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace reprise {

// How a tensor's elements are stored.
enum class DType : uint8_t {
  kF32,
  kF16,
  kBf16,
  kQ80,
  kQ40,
  kQ41,
  kQ50,
  kQ51,
  kQ2K,
  kQ3K,
  kQ4K,
  kQ5K,
  kQ6K,
  kIq4Nl,
  kIq4Xs,
  kMxfp4,
  kQ8Z,  // Q8_0 with a minimum, for INT8 with zero points. No GGUF holds it
};

using CodeTable = std::array<int8_t, 16>;
inline constexpr CodeTable kIq4Values = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
// Twice the FP4 values, so that they are integers.
inline constexpr CodeTable kFp4Values = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// Every quantised type is one formula with other sizes. Weight i of a block, in group g = i / groupSize, is
//   scale * groupScale[g] * value(code[i]) - minScale * groupMin[g]
// where value(code) is table[code], or code - offset without a table.
struct DTypeInfo {
  static constexpr uint32_t kNoGgufId = UINT32_MAX;

  std::string_view name;
  uint32_t ggufId;
  int blockSize;  // weights; 1 for the float types
  int blockBytes;
  int groupSize = 0;
  int codeBits = 0;
  int offset = 0;
  bool hasMin = false;
  const CodeTable* table = nullptr;
  DType scaleType = DType::kF16;

  constexpr bool inGguf() const { return ggufId != kNoGgufId; }
  constexpr bool quantized() const { return blockSize > 1; }
  // Blocks of one group have no group scales: groupScale and groupMin are 1.
  constexpr bool hasGroupScales() const { return quantized() && groupSize < blockSize; }
};

inline constexpr std::array<DTypeInfo, 17> kDTypes = {{
    {"F32", 0, 1, 4},
    {"F16", 1, 1, 2},
    {"BF16", 30, 1, 2},
    {"Q8_0", 8, 32, 34, 32, 8, 128},
    {"Q4_0", 2, 32, 18, 32, 4, 8},
    {"Q4_1", 3, 32, 20, 32, 4, 0, true},
    {"Q5_0", 6, 32, 22, 32, 5, 16},
    {"Q5_1", 7, 32, 24, 32, 5, 0, true},
    {"Q2_K", 10, 256, 84, 16, 2, 0, true},
    {"Q3_K", 11, 256, 110, 16, 3, 4},
    {"Q4_K", 12, 256, 144, 32, 4, 0, true},
    {"Q5_K", 13, 256, 176, 32, 5, 0, true},
    {"Q6_K", 14, 256, 210, 16, 6, 32},
    {"IQ4_NL", 20, 32, 18, 32, 4, 0, false, &kIq4Values},
    {"IQ4_XS", 23, 256, 136, 32, 4, 0, false, &kIq4Values},
    {"MXFP4", 39, 32, 17, 32, 4, 0, false, &kFp4Values, DType::kBf16},
    {"Q8_Z", DTypeInfo::kNoGgufId, 32, 36, 32, 8, 128, true},
}};

constexpr const DTypeInfo& infoOf(DType type) { return kDTypes[static_cast<size_t>(type)]; }

// `count` must be a multiple of the type's block size.
constexpr size_t storedBytes(DType type, int64_t count) {
  return static_cast<size_t>(count / infoOf(type).blockSize) * static_cast<size_t>(infoOf(type).blockBytes);
}

}  // namespace reprise
