#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "formats/dtype.h"

namespace reprise {
class Matrix;
}

namespace reprise::cpu {

// The kernels read a matrix as panels of 16 output channels, one channel to a vector lane. So no sum ever crosses
// lanes, and one row and a thousand are added up in the same order.
//
// A panel of floats is [column][channel]. A quantised panel is a run of blocks, each laid out as PanelBlock says.
inline constexpr int kPanelChannels = 16;
// Raise it when the layout or a quantiser changes: files in the weight cache are named by it.
inline constexpr int kPanelVersion = 1;

// Codes come in slices of 32 columns, and those in quads: 4 adjacent columns of each channel, which is what one integer
// dot product takes.
inline constexpr int kSliceColumns = 32;
inline constexpr int kQuadsPerSlice = 8;
inline constexpr int kQuadBytes = 4 * kPanelChannels;

// A code's bits are split over planes of 8, 4, 2 and 1 bits, low bits first: 6 bits are a 4-bit and a 2-bit plane. In a
// plane of b bits, 8 / b quads share their bytes. 8-bit codes are stored signed.
struct PlaneField {
  int offset;     // of the quad's bytes in the slice
  int bit;        // where the field starts in each of those bytes
  int codeShift;  // where it belongs in the code
};
constexpr PlaneField planeField(int codeBits, int planeBits, int quad) {
  const int below = codeBits & ~(2 * planeBits - 1);
  return {(below + quad * planeBits / 8) * kQuadBytes, quad * planeBits % 8, below};
}

// Byte offsets in one block of a quantised panel. The scales come first, at 0, and each field holds all 16 channels.
struct PanelBlock {
  int minScales = 0;
  int groupScales = 0;
  int groupMins = 0;
  int codes = 0;
  int sliceBytes = 0;
  int bytes = 0;

  constexpr explicit PanelBlock(const DTypeInfo& info) {
    const int groupBytes = info.hasGroupScales() ? info.blockSize / info.groupSize * kPanelChannels : 0;
    minScales = 2 * kPanelChannels;
    groupScales = minScales + (info.hasMin ? 2 * kPanelChannels : 0);
    groupMins = groupScales + groupBytes;
    codes = groupMins + (info.hasMin ? groupBytes : 0);
    sliceBytes = info.codeBits * kQuadBytes;
    bytes = codes + info.blockSize / kSliceColumns * sliceBytes;
  }
};

constexpr size_t panelBytes(DType type, int64_t columns) {
  const DTypeInfo& info = infoOf(type);
  const int blockBytes = info.quantized() ? PanelBlock(info).bytes : info.blockBytes * kPanelChannels;
  return static_cast<size_t>(columns / info.blockSize) * blockBytes;
}

// Many rows go faster through panels whose codes and scales have been unpacked once. The bits are the same.
constexpr bool unpacks(DType type) { return infoOf(type).quantized() && infoOf(type).codeBits < 8; }

// Byte offsets in one slice of such a panel: each group's fp32 scales, at 0, its minimums, and a byte for each code.
struct UnpackedSlice {
  int minimums;
  int codes;
  int bytes;

  constexpr explicit UnpackedSlice(const DTypeInfo& info)
      : minimums(kSliceColumns / info.groupSize * kQuadBytes),
        codes(info.hasMin ? 2 * minimums : minimums),
        bytes(codes + kQuadsPerSlice * kQuadBytes) {}
};

struct PackedMatrix {
  const std::byte* data = nullptr;
  DType type = DType::kF32;
  int channels = 0;
  int columns = 0;

  int panels() const { return (channels + kPanelChannels - 1) / kPanelChannels; }
  const std::byte* panel(int index) const { return data + index * panelBytes(type, columns); }
  size_t bytes() const { return panels() * panelBytes(type, columns); }
};

// A LowRank's `up`, as panels of [rank][channel]. At kQ80 a panel is a bfloat16 scale for each channel and then quads
// of signed bytes, with the rank padded to a multiple of 16.
struct UpMatrix {
  static constexpr int kScaleBytes = 2 * kPanelChannels;

  const std::byte* data = nullptr;
  DType type = DType::kF32;
  int rank = 0;
  int firstReduced = 0;  // where its input lies in a reduced row
  float scale = 1;

  [[gnu::always_inline]] size_t panelBytes() const {
    const size_t paddedRank = (rank + kPanelChannels - 1) / kPanelChannels * kPanelChannels;
    if (type == DType::kQ80) return kScaleBytes + paddedRank * kPanelChannels;
    return static_cast<size_t>(rank) * kPanelChannels * (type == DType::kF32 ? 4 : 2);
  }
};

// Fills all panels, which must be zeroed.
void packUp(const Matrix& source, const UpMatrix& shape, std::byte* packed);

// Fills one panel, which must be zeroed.
void packPanel(const Matrix& source, DType type, int panel, std::byte* packed);

// One channel's weights, so that an embedding table and the output projection tied to it are held once.
void readChannel(const PackedMatrix& matrix, int channel, float* values);

}  // namespace reprise::cpu
