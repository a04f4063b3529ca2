#pragma once

#include <cstddef>
#include <cstdint>

#include "formats/dtype.h"

// A matrix lies in panels of 16 output channels, and a panel in slices of 32 columns. Within a slice each field holds
// the 16 channels side by side, so that 16 threads read one run of memory, 128 bits each.
//
// A slice of floats is [16-byte word][channel], padded with zeros. A quantised slice is its planes of codes, widest
// first, and then its scales. Where a type has group scales, the scales of its blocks follow the panel's last slice.
namespace reprise::cuda {

inline constexpr int kPanelChannels = 16;
inline constexpr int kSliceColumns = 32;
inline constexpr int kSlicesPerBlock = 8;  // of the types that have group scales
inline constexpr int kWordBytes = 16;

constexpr int slicesOf(int columns) { return (columns + kSliceColumns - 1) / kSliceColumns; }

// What DTypeInfo says, in the terms of a slice. A kernel for one type has it as a constant, and the others as an
// argument.
struct Format {
  DType type = DType::kF32;
  int bits = 0;  // of a code, or of a float
  int offset = 0;
  bool quantized = false;
  bool hasMin = false;
  bool grouped = false;  // a slice's scales are small integers, by which its block's are multiplied
  bool halved = false;   // each 16 columns have their own
  bool bfloatScale = false;
  bool hasTable = false;
  uint32_t table[4] = {};

  constexpr Format() = default;
  constexpr Format(DType stored, const DTypeInfo& info)
      : type(stored),
        bits(info.quantized() ? info.codeBits : 8 * info.blockBytes),
        offset(info.codeBits == 8 ? 0 : info.offset),  // bytes are stored signed
        quantized(info.quantized()),
        hasMin(info.hasMin),
        grouped(info.hasGroupScales()),
        halved(info.groupSize == kSliceColumns / 2),
        bfloatScale(info.scaleType == DType::kBf16),
        hasTable(stored == DType::kIq4Nl || stored == DType::kIq4Xs || stored == DType::kMxfp4) {
    for (int code = 0; hasTable && code < 16; ++code) {
      table[code / 4] |= uint32_t{static_cast<uint8_t>((*info.table)[code])} << (code % 4 * 8);
    }
  }

  // A code's bits are split over planes of 8, 4, 2 and 1 bits, low bits first. This many lie in the wider planes.
  constexpr int bitsBefore(int plane) const { return bits & ~(2 * plane - 1); }
  constexpr int planeOffset(int plane) const { return bitsBefore(plane) * kSliceColumns / 8 * kPanelChannels; }
  constexpr int codeBytes() const { return bits * kSliceColumns / 8 * kPanelChannels; }
  constexpr int scaleBytes() const { return !quantized ? 0 : hasMin && !grouped ? 4 : 2; }  // for each channel
  constexpr int sliceBytes() const { return codeBytes() + scaleBytes() * kPanelChannels; }
  constexpr int blockScaleOffset(int slices, int block) const {
    return slices * sliceBytes() + block * 4 * kPanelChannels;
  }
  constexpr size_t panelBytes(int slices) const {
    return blockScaleOffset(slices, grouped ? slices / kSlicesPerBlock : 0);
  }
};

constexpr Format formatOf(DType type) { return {type, infoOf(type)}; }

}  // namespace reprise::cuda
