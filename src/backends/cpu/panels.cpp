#include "backends/cpu/panels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/unaligned.h"
#include "formats/codec.h"
#include "formats/matrix.h"

namespace reprise::cpu {
namespace {

constexpr uint32_t kEachByte = 0x01010101;

// Calls visit(offset in the block, index of the first code, piece) for each piece of one channel's codes. Four codes
// move at a time, as the bytes of a word.
template <class Visit>
void forEachPiece(const DTypeInfo& info, int lane, Visit visit) {
  static constexpr auto kPieces = [] {
    std::array<std::array<std::array<CodePiece, kMaxPieces>, kQuadsPerSlice>, 9> pieces{};
    for (int bits = 2; bits <= 8; ++bits) {
      for (int i = 0; i < kQuadsPerSlice * kMaxPieces; ++i) {
        pieces[bits][i / kMaxPieces][i % kMaxPieces] = codePiece(bits, i / kMaxPieces, i % kMaxPieces);
      }
    }
    return pieces;
  }();
  const PanelBlock layout(info);
  for (int quad = 0; quad < kQuadsPerSlice; ++quad) {
    for (const CodePiece& piece : kPieces[info.codeBits][quad]) {
      if (piece.width == 0) break;
      for (int slice = 0; slice < info.blockSize / kSliceColumns; ++slice) {
        visit(layout.codes + slice * layout.sliceBytes + piece.offset + 4 * lane, slice * kSliceColumns + 4 * quad,
              piece);
      }
    }
  }
}

uint32_t signFlip(const DTypeInfo& info) { return info.codeBits == 8 ? 0x80 * kEachByte : 0; }

void packBlock(const DTypeInfo& info, const IntegerBlock& block, int lane, std::byte* packed) {
  const PanelBlock layout(info);
  storeUnaligned(packed + 2 * lane, block.scale);
  if (info.hasMin) storeUnaligned(packed + layout.minScales + 2 * lane, block.minScale);
  for (int group = 0; info.hasGroupScales() && group < info.blockSize / info.groupSize; ++group) {
    storeUnaligned(packed + layout.groupScales + group * kPanelChannels + lane, block.groupScale[group]);
    if (info.hasMin) storeUnaligned(packed + layout.groupMins + group * kPanelChannels + lane, block.groupMin[group]);
  }
  forEachPiece(info, lane, [&](int offset, int index, const CodePiece& piece) {
    const uint32_t codes = loadUnaligned<uint32_t>(&block.code[index]) ^ signFlip(info);
    const uint32_t bits = (codes & piece.mask()) >> piece.codeShift << piece.bit;
    storeUnaligned(packed + offset, loadUnaligned<uint32_t>(packed + offset) | bits);
  });
}

IntegerBlock readBlock(const DTypeInfo& info, const std::byte* packed, int lane) {
  const PanelBlock layout(info);
  IntegerBlock block{.scale = loadUnaligned<uint16_t>(packed + 2 * lane), .groupScale = {1}, .groupMin = {1}};
  if (info.hasMin) block.minScale = loadUnaligned<uint16_t>(packed + layout.minScales + 2 * lane);
  for (int group = 0; info.hasGroupScales() && group < info.blockSize / info.groupSize; ++group) {
    block.groupScale[group] = loadUnaligned<int8_t>(packed + layout.groupScales + group * kPanelChannels + lane);
    if (info.hasMin)
      block.groupMin[group] = loadUnaligned<int8_t>(packed + layout.groupMins + group * kPanelChannels + lane);
  }
  forEachPiece(info, lane, [&](int offset, int index, const CodePiece& piece) {
    const uint32_t bits = (loadUnaligned<uint32_t>(packed + offset) ^ signFlip(info)) >> piece.bit << piece.codeShift;
    storeUnaligned(&block.code[index], loadUnaligned<uint32_t>(&block.code[index]) | (bits & piece.mask()));
  });
  return block;
}

template <class Element>
void interleave(const std::byte* row, int64_t columns, int lane, std::byte* packed) {
  for (int64_t column = 0; column < columns; ++column) {
    storeUnaligned(packed + (column * kPanelChannels + lane) * sizeof(Element),
                   loadUnaligned<Element>(row + column * sizeof(Element)));
  }
}

void packUpBytes(std::span<const float> row, int lane, std::byte* packed) {
  float largest = 1e-20F;  // so that the scale is never subnormal, which is slow
  for (const float value : row) largest = std::max(largest, std::abs(value));
  // Rounded up to a bfloat16, so that no code passes 127.
  const uint32_t bits = (std::bit_cast<uint32_t>(largest / 127) >> 16) + 1;
  const auto scale = std::bit_cast<float>(bits << 16);
  storeUnaligned(packed + 2 * lane, static_cast<uint16_t>(bits));
  for (size_t i = 0; i < row.size(); ++i) {
    storeUnaligned(packed + UpMatrix::kScaleBytes + i / 4 * kQuadBytes + 4 * lane + i % 4,
                   static_cast<int8_t>(std::lrint(row[i] / scale)));
  }
}

}  // namespace

void packUp(const Matrix& source, const UpMatrix& shape, std::byte* packed) {
  std::vector<float> values(source.cols());
  for (int row = 0; row < source.rows(); ++row) {
    std::byte* panel = packed + row / kPanelChannels * shape.panelBytes();
    if (shape.type == DType::kQ80) {
      source.readRow(row, values);
      packUpBytes(values, row % kPanelChannels, panel);
    } else if (row % kPanelChannels == 0) {
      packPanel(source, shape.type, row / kPanelChannels, panel);
    }
  }
}

void packPanel(const Matrix& source, DType type, int panel, std::byte* packed) {
  const DTypeInfo& info = infoOf(type);
  const int64_t firstRow = int64_t{panel} * kPanelChannels;
  const size_t blockBytes = panelBytes(type, info.blockSize);
  Matrix::RowScratch scratch;
  IntegerBlock block{};
  for (int lane = 0; lane < std::min<int64_t>(kPanelChannels, source.rows() - firstRow); ++lane) {
    const std::byte* row = source.rowAs(type, firstRow + lane, scratch);
    if (!info.quantized()) {
      (type == DType::kF32 ? interleave<uint32_t> : interleave<uint16_t>)(row, source.cols(), lane, packed);
      continue;
    }
    for (int64_t index = 0; index < source.cols() / info.blockSize; ++index) {
      unpackBlock(type, row + index * info.blockBytes, block);
      packBlock(info, block, lane, packed + index * blockBytes);
    }
  }
}

void readChannel(const PackedMatrix& matrix, int channel, float* values) {
  const DTypeInfo& info = infoOf(matrix.type);
  const int lane = channel % kPanelChannels;
  const size_t blockBytes = panelBytes(matrix.type, info.blockSize);
  const std::byte* packed = matrix.panel(channel / kPanelChannels);
  for (int column = 0; column < matrix.columns; column += info.blockSize, packed += blockBytes) {
    const std::span<float> out(values + column, info.blockSize);
    if (info.quantized()) {
      decodeBlock(matrix.type, readBlock(info, packed, lane), out.data());
    } else {
      decodeRow(matrix.type, packed + lane * info.blockBytes, out);
    }
  }
}

}  // namespace reprise::cpu
