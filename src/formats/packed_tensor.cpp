#include "formats/packed_tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "base/half.h"
#include "base/numbers.h"
#include "base/unaligned.h"
#include "formats/codec.h"

namespace reprise {
namespace {

using Coding = PackedTensor::Coding;

constexpr int kKeptBlock = infoOf(DType::kQ40).blockSize;  // of Q4_1, Q8_0 and Q8_Z too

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

// Whether each block's columns, in this order, have one scale.
bool blocksFit(const PackedTensor& packed, const Arrangement& order) {
  if (packed.groupIndex == nullptr) return packed.groupSize % kKeptBlock == 0;
  for (int64_t col = 1; col < packed.cols; ++col) {
    if (col % kKeptBlock == 0) continue;
    if (packed.groupOf(order.sourceOf(col)) != packed.groupOf(order.sourceOf(col - 1))) return false;
  }
  return true;
}

// The sort is stable, so layers with the same groups get the same order, and can share their input.
std::vector<int32_t> columnsByGroup(const PackedTensor& packed) {
  std::vector<int64_t> next(packed.groups);
  for (int64_t col = 0; col < packed.cols; ++col) ++next[packed.groupOf(col)];
  std::exclusive_scan(next.begin(), next.end(), next.begin(), int64_t{0});
  std::vector<int32_t> columns(packed.cols);
  for (int64_t col = 0; col < packed.cols; ++col) columns[next[packed.groupOf(col)]++] = static_cast<int32_t>(col);
  return columns;
}

Arrangement arrangementOf(const PackedTensor& packed) {
  Arrangement arrangement;
  if (packed.groupIndex != nullptr && !blocksFit(packed, arrangement)) arrangement.sources = columnsByGroup(packed);
  arrangement.scales.resize(packed.columnScales ? packed.cols : 0);
  for (int64_t col = 0; col < std::ssize(arrangement.scales); ++col) {
    arrangement.scales[col] = packed.columnScales->at(0, arrangement.sourceOf(col));
  }
  return arrangement;
}

// What keeps the integers from fitting blocks with one scale each. Empty where nothing does.
std::string obstacleOf(const PackedTensor& packed, const Arrangement& arrangement) {
  if (packed.cols % kKeptBlock != 0) return fmt::format(" in rows that are no multiple of {}", kKeptBlock);
  if (!blocksFit(packed, arrangement)) {
    const int64_t size = packed.groupIndex == nullptr ? packed.groupSize : ceilDiv(packed.cols, packed.groups);
    return size % kKeptBlock == 0 ? " in uneven groups" : fmt::format(" in groups of {}", size);
  }
  // An adapter's columns are divided by them.
  const bool invertible = std::ranges::all_of(arrangement.scales, [](float scale) { return std::isnormal(scale); });
  return invertible ? "" : " with pre-quant scales that have no inverse";
}

DType keptType(const PackedTensor& packed) {
  const bool symmetric = isSymmetric(packed);
  if (packed.codes.bits <= 4) return symmetric ? DType::kQ40 : DType::kQ41;
  // A code of fewer bits, less its zero point, still fits a byte.
  return symmetric || packed.zeros->bits < 8 ? DType::kQ80 : DType::kQ8Z;
}

// Ends the format's name, and chooses how the integers are read.
void keepIntegers(PackedTensor& packed) {
  Arrangement arrangement = arrangementOf(packed);
  const std::string obstacle = obstacleOf(packed, arrangement);
  packed.format += fmt::format("INT{}{}", packed.codes.bits, obstacle);
  if (!obstacle.empty()) return;
  const DType type = keptType(packed);
  if (arrangement.empty() && infoOf(type).inGguf()) {
    packed.type = type;
    return;
  }
  if (type == DType::kQ8Z) packed.format += " with zero points";
  if (!arrangement.sources.empty()) packed.format += " with act-order";
  if (!arrangement.scales.empty()) packed.format += " with pre-quant scales";
  const auto kept = std::make_shared<PackedTensor>(packed);
  kept->type = type;
  if (!arrangement.empty()) kept->arrangement = std::make_shared<const Arrangement>(std::move(arrangement));
  packed.forProducts = kept;
}

void keepBlock(const PackedTensor& packed, int64_t row, int64_t first, std::byte* out) {
  const bool sorted = packed.arrangement != nullptr && !packed.arrangement->sources.empty();
  const int32_t* const sources = sorted ? &packed.arrangement->sources[first] : nullptr;
  const int64_t group = packed.groupOf(sorted ? sources[0] : first);
  const int zero = zeroOf(packed, row / packed.blockRows, group);
  const float scale = packed.scales.at(row / packed.blockRows, group) * packed.factor;
  const DTypeInfo& info = infoOf(packed.type);
  const PackedFields codes = packed.codes;  // a copy, which the stores below cannot alias
  const int shift = info.hasMin ? std::max(0, info.offset - codes.middle()) : info.offset - zero;
  IntegerBlock block;
  block.scale = floatToHalf(scale);
  block.minScale = floatToHalf(scale * static_cast<float>(zero + shift - info.offset));
  for (int i = 0; i < kKeptBlock; ++i) {
    block.code[i] = static_cast<uint8_t>(codes.at(row, sorted ? sources[i] : first + i) + shift);
  }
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
  packed.format = fmt::format("{}{}", maker, maker.empty() ? "" : " ");
  if (packed.coding == Coding::kInteger) {
    keepIntegers(packed);
  } else {
    packed.format += packed.coding == Coding::kFp8 ? "FP8" : "NVFP4";
  }
  Tensor tensor{std::move(name), packed.type, {packed.rows, packed.cols}, codes, packed.files.front()};
  tensor.packing = std::make_shared<const PackedTensor>(std::move(packed));
  return tensor;
}

}  // namespace reprise
