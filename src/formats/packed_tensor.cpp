#include "formats/packed_tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "base/half.h"
#include "base/numbers.h"
#include "base/unaligned.h"
#include "formats/codec.h"
#include "formats/quantizer.h"

namespace reprise {
namespace {

using Coding = PackedTensor::Coding;

constexpr int kKeptBlock = infoOf(DType::kQ40).blockSize;  // of Q4_1 and Q8_0 too

// E4M3's bits, placed in a half, are worth 2^-8 of it. It has no infinity.
constexpr std::array<float, 256> kFp8Values = [] {
  std::array<float, 256> values{};
  for (int code = 0; code < 256; ++code) {
    const auto half = static_cast<uint16_t>((code & 0x80) << 8 | (code & 0x7F) << 7);
    values[code] = (code & 0x7F) == 0x7F ? std::numeric_limits<float>::quiet_NaN() : halfToFloat(half) * 256;
  }
  return values;
}();

int zeroOf(const PackedTensor& packed, int64_t block, int64_t group) {
  if (!packed.zeros) return packed.codes.middle();
  const PackedFields& zeros = *packed.zeros;
  if (!packed.zerosAreOneLess) return zeros.at(block, group) - zeros.middle() + packed.codes.middle();
  // GPTQ takes the ones off a whole word at once, so a zero of 0 borrows from the next. At 3 bits, each wraps alone.
  int sum = 0;
  for (int64_t row = zeros.bits == 3 ? block : block - block % (32 / zeros.bits); row <= block; ++row) {
    sum = zeros.at(row, group) + 1 + (sum >> zeros.bits);
  }
  return sum & ((1 << zeros.bits) - 1);
}

bool isSymmetric(const PackedTensor& packed) {
  if (!packed.zeros) return true;
  // While no zero is 0 none borrows, so the stored fields tell.
  const int middle = packed.zeros->middle() - (packed.zerosAreOneLess ? 1 : 0);
  for (int64_t group = 0; group < packed.groups; ++group) {
    for (int64_t block = 0; block < ceilDiv(packed.rows, packed.blockRows); ++block) {
      if (packed.zeros->at(block, group) != middle) return false;
    }
  }
  return true;
}

// What keeps the integers from fitting blocks with one scale each. Empty where nothing does.
std::string obstacleOf(const PackedTensor& packed, bool symmetric) {
  if (packed.columnScales) return "with pre-quant scales";
  if (packed.cols % kKeptBlock != 0) return fmt::format("in rows that are no multiple of {}", kKeptBlock);
  if (!symmetric && packed.codes.bits > 4 && packed.zeros->bits == 8) return "with zero points";
  if (packed.groupIndex == nullptr) {
    return packed.groupSize % kKeptBlock == 0 ? "" : fmt::format("in groups of {}", packed.groupSize);
  }
  bool split = false;
  bool ascending = true;
  for (int64_t col = 1; col < packed.cols; ++col) {
    split |= col % kKeptBlock != 0 && packed.groupOf(col) != packed.groupOf(col - 1);
    ascending &= packed.groupOf(col) >= packed.groupOf(col - 1);
  }
  if (!split) return "";
  return ascending ? fmt::format("in groups of {}", ceilDiv(packed.cols, packed.groups)) : "with act-order";
}

void keepBlock(const PackedTensor& packed, int64_t row, int64_t first, std::byte* out) {
  const int64_t group = packed.groupOf(first);
  const int zero = zeroOf(packed, row / packed.blockRows, group);
  const float scale = packed.scales.at(row / packed.blockRows, group) * packed.factor;
  const DTypeInfo& info = infoOf(packed.type);
  const int shift = info.hasMin ? 0 : info.offset - zero;
  const PackedFields codes = packed.codes;  // a copy, which the stores below cannot alias
  IntegerBlock block;
  block.scale = floatToHalf(scale);
  block.minScale = floatToHalf(scale * static_cast<float>(zero));
  for (int i = 0; i < kKeptBlock; ++i) block.code[i] = static_cast<uint8_t>(codes.at(row, first + i) + shift);
  storeBlock(packed.type, block, out);
}

void widenRun(const PackedTensor& packed, int64_t row, int64_t first, std::span<std::byte> out) {
  const int64_t block = row / packed.blockRows;
  const PackedFields codes = packed.codes;
  int64_t groupEnd = 0;
  int zero = 0;
  float scale = 0;
  for (int64_t col = first; !out.empty(); ++col, out = out.subspan(sizeof(uint16_t))) {
    if (col >= groupEnd) {
      const int64_t group = packed.groupOf(col);
      groupEnd = packed.groupIndex == nullptr ? (group + 1) * packed.groupSize : 0;
      zero = zeroOf(packed, block, group);
      scale = packed.scales.at(block, group) * packed.factor;
    }
    const int code = codes.at(row, col);
    auto value = static_cast<float>(code - zero);
    if (packed.coding == Coding::kFp8) value = kFp8Values[code];
    if (packed.coding == Coding::kFp4) value = static_cast<float>(kFp4Values[code]) / 2;
    if (packed.columnScales) value *= packed.columnScales->at(0, col);
    storeUnaligned(out.data(), floatToHalf(value * scale));
  }
}

}  // namespace

int PackedFields::at(int64_t row, int64_t col) const {
  int64_t index = alongRows ? row : col;
  if (evensFirst) index = (index & ~7) | (index & 1) << 2 | (index & 7) >> 1;
  const std::byte* line = data + (alongRows ? col : row) * lineStride;
  const auto byteAt = [&](int64_t at) {
    return std::to_integer<int>(wordBytes == 1 ? line[at * wordStride] : line[(at >> 2) * wordStride + (at & 3)]);
  };
  const int64_t at = index * bits >> 3;
  const auto shift = static_cast<int>(index * bits & 7);
  const int both = shift + bits > 8 ? byteAt(at) | byteAt(at + 1) << 8 : byteAt(at);
  return (both >> shift & ((1 << bits) - 1)) ^ (twosComplement ? middle() : 0);
}

float ScaleGrid::at(int64_t row, int64_t col) const {
  const int64_t index = row * rowStride + col * colStride;
  if (!type) return kFp8Values[std::to_integer<size_t>(data[index])];
  float value = 0;
  decodeRow(*type, data + index * infoOf(*type).blockBytes, {&value, 1});
  return value;
}

int64_t PackedTensor::groupOf(int64_t col) const {
  return groupIndex == nullptr ? col / groupSize : loadUnaligned<int32_t>(groupIndex + col * sizeof(int32_t));
}

void PackedTensor::read(size_t offset, std::span<std::byte> out) const {
  const DTypeInfo& info = infoOf(type);
  const int64_t element = static_cast<int64_t>(offset / info.blockBytes) * info.blockSize;
  const int64_t row = element / cols;
  int64_t col = element % cols;
  if (!info.quantized()) return widenRun(*this, row, col, out);
  for (size_t at = 0; at < out.size(); at += info.blockBytes, col += kKeptBlock) keepBlock(*this, row, col, &out[at]);
}

Tensor tensorOf(PackedTensor packed, std::string_view maker, std::string name, std::span<const std::byte> codes) {
  std::string kind = packed.coding == Coding::kFp8 ? "FP8" : "NVFP4";
  if (packed.coding == Coding::kInteger) {
    const bool symmetric = isSymmetric(packed);
    const std::string obstacle = obstacleOf(packed, symmetric);
    kind = fmt::format("INT{}{}{}", packed.codes.bits, obstacle.empty() ? "" : " ", obstacle);
    const DType narrow = symmetric ? DType::kQ40 : DType::kQ41;
    if (obstacle.empty()) packed.type = packed.codes.bits > 4 ? DType::kQ80 : narrow;
  }
  packed.format = fmt::format("{}{}{}", maker, maker.empty() ? "" : " ", kind);
  Tensor tensor{std::move(name), packed.type, {packed.rows, packed.cols}, codes, packed.files.front()};
  tensor.packing = std::make_shared<const PackedTensor>(std::move(packed));
  return tensor;
}

}  // namespace reprise
