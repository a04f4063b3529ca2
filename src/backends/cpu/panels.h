#pragma once

#include <algorithm>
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
inline constexpr int kPanelVersion = 2;

// Codes come in slices of 32 columns, and those in quads: 4 adjacent columns of each channel, which is what one integer
// dot product takes.
inline constexpr int kSliceColumns = 32;
inline constexpr int kQuadsPerSlice = 8;
inline constexpr int kQuadBytes = 4 * kPanelChannels;

// The quads of a slice with codes of b bits share the bytes of b quads. The first b have the low bits of one each, so
// that a mask alone frees them. The others run through the high bits that are left, from their own low bits up. 8-bit
// codes are stored signed.
struct CodePiece {
  int offset = 0;     // of its bytes in the slice
  int bit = 0;        // where it starts in each of those bytes
  int width = 0;      // 0 for a piece that the quad lacks
  int codeShift = 0;  // where it belongs in the code

  // Of four codes at once.
  constexpr uint32_t mask() const { return (((1U << width) - 1) << codeShift) * 0x01010101; }
};
inline constexpr int kMaxPieces = 3;

constexpr CodePiece codePiece(int codeBits, int quad, int index) {
  if (quad < codeBits) return index == 0 ? CodePiece{quad * kQuadBytes, 0, codeBits, 0} : CodePiece{};
  const int spare = 8 - codeBits;
  const int start = (quad - codeBits) * codeBits;
  const int host = start / spare + index;
  const int first = index == 0 ? start : host * spare;
  const int end = std::min(start + codeBits, (host + 1) * spare);
  return first < end ? CodePiece{host * kQuadBytes, codeBits + first % spare, end - first, first - start} : CodePiece{};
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
