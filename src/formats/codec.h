#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "formats/dtype.h"

namespace reprise {

// One stored block as the terms of the formula at DTypeInfo. Only the leading entries that the type uses are set.
struct IntegerBlock {
  uint16_t scale;     // the bits of DTypeInfo::scaleType
  uint16_t minScale;  // the bits of a half; 0 without hasMin
  std::array<int8_t, 16> groupScale;
  std::array<int8_t, 16> groupMin;
  std::array<uint8_t, 256> code;
};

// `stored` need not be aligned, here or below.
void unpackBlock(DType type, const std::byte* stored, IntegerBlock& block);
void decodeBlock(DType type, const IntegerBlock& block, float* values);
// The inverse of unpackBlock, for Q4_0, Q4_1, Q8_0 and Q8_Z.
void storeBlock(DType type, const IntegerBlock& block, std::byte* stored);

// The spans hold whole blocks.
void decodeRow(DType type, const std::byte* stored, std::span<float> values);

// For the float types, Q8_0, Q4_0 and Q6_K.
void encodeRow(DType type, std::span<const float> values, std::byte* stored);

}  // namespace reprise
