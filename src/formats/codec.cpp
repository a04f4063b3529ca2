#include "formats/codec.h"

#include <bit>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/half.h"
#include "base/unaligned.h"
#include "formats/quantizer.h"

namespace reprise {
namespace {

static_assert(std::endian::native == std::endian::little, "Model files are read in place.");

// Packed fields of `bits` bits. Each run of `run` bytes gives first the lowest field of every byte, then the next.
struct Plane {
  int at = 0;
  int bits = 0;
  int run = 1;
};

// Where a block keeps its parts, in bytes. The minimum's scale follows the scale.
struct Layout {
  int scaleAt = 0;
  int groupsAt = 0;
  Plane low;
  Plane high;  // the codes' upper bits, where they have a plane of their own
};

constexpr std::array<Layout, kDTypes.size()> kLayouts = {{
    {},                                    // F32
    {},                                    // F16
    {},                                    // BF16
    {0, 0, {2, 8, 32}},                    // Q8_0
    {0, 0, {2, 4, 16}},                    // Q4_0
    {0, 0, {4, 4, 16}},                    // Q4_1
    {0, 0, {6, 4, 16}, {2, 1, 1}},         // Q5_0
    {0, 0, {8, 4, 16}, {4, 1, 1}},         // Q5_1
    {80, 0, {16, 2, 32}},                  // Q2_K
    {108, 96, {32, 2, 32}, {0, 1, 32}},    // Q3_K
    {0, 4, {16, 4, 32}},                   // Q4_K
    {0, 4, {48, 4, 32}, {16, 1, 32}},      // Q5_K
    {208, 192, {0, 4, 64}, {128, 2, 32}},  // Q6_K
    {0, 0, {2, 4, 16}},                    // IQ4_NL
    {0, 2, {8, 4, 16}},                    // IQ4_XS
    {0, 0, {1, 4, 16}},                    // MXFP4
    {0, 0, {4, 8, 32}},                    // Q8_Z
}};

template <DType kType>
constexpr Layout kLayout = kLayouts[static_cast<size_t>(kType)];

// Calls visit(element, byte, shift) for each of a plane's fields.
template <int kCount, Plane kPlane, class Visit>
void forEachField(Visit visit) {
  constexpr int kPerByte = 8 / kPlane.bits;
  for (int start = 0; start < kCount / kPerByte; start += kPlane.run) {
    // Unrolled, the shifts are constants and stay in byte lanes.
#pragma GCC unroll 8
    for (int field = 0; field < kPerByte; ++field) {
#pragma GCC unroll 1
      for (int i = 0; i < kPlane.run; ++i) {
        visit(start * kPerByte + field * kPlane.run + i, kPlane.at + start + i, field * kPlane.bits);
      }
    }
  }
}

template <int kCount, Plane kLow, Plane kHigh>
void unpackFields(const uint8_t* __restrict bytes, uint8_t* __restrict fields) {
  forEachField<kCount, kLow>(
      [=](int i, int at, int shift) { fields[i] = bytes[at] >> shift & ((1 << kLow.bits) - 1); });
  if constexpr (kHigh.bits > 0) {
    forEachField<kCount, kHigh>(
        [=](int i, int at, int shift) { fields[i] |= (bytes[at] >> shift & ((1 << kHigh.bits) - 1)) << kLow.bits; });
  }
}

// `bytes` must start as zeros.
template <int kCount, Plane kPlane>
void packFields(const uint8_t* __restrict fields, int firstBit, uint8_t* __restrict bytes) {
  forEachField<kCount, kPlane>(
      [=](int i, int at, int shift) { bytes[at] |= (fields[i] >> firstBit & ((1 << kPlane.bits) - 1)) << shift; });
}

template <int kCount, Plane kLow, Plane kHigh>
void unpackSignedSixBitScales(const uint8_t* bytes, IntegerBlock& block) {
  std::array<uint8_t, kCount> biased;
  unpackFields<kCount, kLow, kHigh>(bytes, biased.data());
  for (int group = 0; group < kCount; ++group) block.groupScale[group] = static_cast<int8_t>(biased[group] - 32);
}

// Four values have a byte each. The other four take those bytes' top two bits, and a nibble of the last four bytes.
void unpackSixBitScalesAndMins(const uint8_t* bytes, IntegerBlock& block) {
  for (int i = 0; i < 4; ++i) {
    block.groupScale[i] = static_cast<int8_t>(bytes[i] & 63);
    block.groupMin[i] = static_cast<int8_t>(bytes[4 + i] & 63);
    block.groupScale[4 + i] = static_cast<int8_t>((bytes[i] >> 6) << 4 | (bytes[8 + i] & 15));
    block.groupMin[4 + i] = static_cast<int8_t>((bytes[4 + i] >> 6) << 4 | bytes[8 + i] >> 4);
  }
}

template <DType kType>
void unpackGroups(const uint8_t* bytes, IntegerBlock& block) {
  block.groupScale.fill(1);
  block.groupMin.fill(1);
  if constexpr (kType == DType::kQ2K) {
    for (int group = 0; group < 16; ++group) {
      block.groupScale[group] = static_cast<int8_t>(bytes[group] & 15);
      block.groupMin[group] = static_cast<int8_t>(bytes[group] >> 4);
    }
  } else if constexpr (kType == DType::kQ3K) {
    unpackSignedSixBitScales<16, Plane{0, 4, 8}, Plane{8, 2, 4}>(bytes, block);
  } else if constexpr (kType == DType::kIq4Xs) {
    unpackSignedSixBitScales<8, Plane{2, 4, 1}, Plane{0, 2, 1}>(bytes, block);
  } else if constexpr (kType == DType::kQ4K || kType == DType::kQ5K) {
    unpackSixBitScalesAndMins(bytes, block);
  } else if constexpr (kType == DType::kQ6K) {
    std::memcpy(block.groupScale.data(), bytes, block.groupScale.size());
  }
}

// The bfloat16 of 2^(exponent - 128). The two smallest are subnormal.
uint16_t powerOfTwoScale(uint8_t exponent) {
  return static_cast<uint16_t>(exponent < 2 ? 0x20 << exponent : (exponent - 1) << 7);
}

// Q8_0 stores two's complement, which differs from an offset of 128 in the top bit alone.
void flipSignBits(uint8_t* codes) {
  for (int i = 0; i < infoOf(DType::kQ80).blockSize; ++i) codes[i] ^= 0x80;
}

template <DType kType>
void unpack(const uint8_t* bytes, IntegerBlock& block) {
  constexpr DTypeInfo kInfo = infoOf(kType);
  if constexpr (kInfo.quantized()) {
    const uint8_t* scales = bytes + kLayout<kType>.scaleAt;
    block.scale = kType == DType::kMxfp4 ? powerOfTwoScale(*scales) : loadUnaligned<uint16_t>(scales);
    // The K types subtract their minimum, and the others add theirs.
    block.minScale = kInfo.hasMin ? loadUnaligned<uint16_t>(scales + 2) ^ (kInfo.hasGroupScales() ? 0 : 0x8000) : 0;
    unpackGroups<kType>(bytes + kLayout<kType>.groupsAt, block);
    unpackFields<kInfo.blockSize, kLayout<kType>.low, kLayout<kType>.high>(bytes, block.code.data());
    if constexpr (kType == DType::kQ80) flipSignBits(block.code.data());
  } else {
    fail(ErrorKind::kInternal, "{} has no blocks to unpack.", kInfo.name);
  }
}

template <DType kType>
void pack(const IntegerBlock& block, uint8_t* bytes) {
  constexpr DTypeInfo kInfo = infoOf(kType);
  constexpr Layout kAt = kLayout<kType>;
  std::memset(bytes, 0, kInfo.blockBytes);
  storeUnaligned(bytes + kAt.scaleAt, block.scale);
  if constexpr (kInfo.hasMin) storeUnaligned<uint16_t>(bytes + kAt.scaleAt + 2, block.minScale ^ 0x8000);
  packFields<kInfo.blockSize, kAt.low>(block.code.data(), 0, bytes);
  if constexpr (kAt.high.bits > 0) packFields<kInfo.blockSize, kAt.high>(block.code.data(), kAt.low.bits, bytes);
  if constexpr (kType == DType::kQ6K) storeUnaligned(bytes + kAt.groupsAt, block.groupScale);
  if constexpr (kType == DType::kQ80) flipSignBits(bytes + kAt.low.at);
}

template <DType kType>
float widen(uint16_t bits) {
  return kType == DType::kF16 ? halfToFloat(bits) : bfloatToFloat(bits);
}

int levelOf(const DTypeInfo& info, uint8_t code) {
  return info.table != nullptr ? (*info.table)[code] : code - info.offset;
}

template <DType kType>
void evaluate(const IntegerBlock& block, float* __restrict values) {
  constexpr DTypeInfo kInfo = infoOf(kType);
  const float scale = widen<kInfo.scaleType>(block.scale);
  const float minScale = kInfo.hasMin ? halfToFloat(block.minScale) : 0.0F;
  for (int group = 0; kInfo.quantized() && group * kInfo.groupSize < kInfo.blockSize; ++group) {
    const float step = scale * static_cast<float>(block.groupScale[group]);
    const float min = minScale * static_cast<float>(block.groupMin[group]);
    for (int i = group * kInfo.groupSize; i < (group + 1) * kInfo.groupSize; ++i) {
      values[i] = step * static_cast<float>(levelOf(kInfo, block.code[i])) - min;
    }
  }
}

template <DType kType>
void decode(const uint8_t* __restrict bytes, float* __restrict values, size_t count) {
  constexpr DTypeInfo kInfo = infoOf(kType);
  for (size_t i = 0; i < count / kInfo.blockSize; ++i) {
    if constexpr (kType == DType::kF32) {
      values[i] = loadUnaligned<float>(bytes + i * kInfo.blockBytes);
    } else if constexpr (!kInfo.quantized()) {
      values[i] = widen<kType>(loadUnaligned<uint16_t>(bytes + i * kInfo.blockBytes));
    } else {
      IntegerBlock block;
      unpack<kType>(bytes + i * kInfo.blockBytes, block);
      evaluate<kType>(block, values + i * kInfo.blockSize);
    }
  }
}

template <DType kType>
void encode(const float* __restrict values, size_t count, uint8_t* __restrict bytes) {
  constexpr DTypeInfo kInfo = infoOf(kType);
  for (size_t i = 0; i < count / kInfo.blockSize; ++i) {
    if constexpr (kType == DType::kF32) {
      storeUnaligned(bytes + i * kInfo.blockBytes, values[i]);
    } else if constexpr (!kInfo.quantized()) {
      storeUnaligned(bytes + i * kInfo.blockBytes,
                     kType == DType::kF16 ? floatToHalf(values[i]) : floatToBfloat(values[i]));
    } else if constexpr (kType == DType::kQ80 || kType == DType::kQ40 || kType == DType::kQ6K) {
      IntegerBlock block;
      quantizeBlock<kType>(values + i * kInfo.blockSize, block);
      pack<kType>(block, bytes + i * kInfo.blockBytes);
    } else {
      fail(ErrorKind::kUnsupported, "weights cannot be written as {}. Use F32, F16, BF16, Q8_0, Q6_K or Q4_0.",
           kInfo.name);
    }
  }
}

struct Codec {
  void (*unpack)(const uint8_t*, IntegerBlock&);
  void (*evaluate)(const IntegerBlock&, float*);
  void (*decode)(const uint8_t*, float*, size_t);
  void (*encode)(const float*, size_t, uint8_t*);
};

template <uint8_t... kIndex>
constexpr std::array<Codec, sizeof...(kIndex)> makeCodecs(std::integer_sequence<uint8_t, kIndex...> /*types*/) {
  return {{{unpack<DType{kIndex}>, evaluate<DType{kIndex}>, decode<DType{kIndex}>, encode<DType{kIndex}>}...}};
}

constexpr auto kCodecs = makeCodecs(std::make_integer_sequence<uint8_t, kDTypes.size()>());

}  // namespace

void unpackBlock(DType type, const std::byte* stored, IntegerBlock& block) {
  kCodecs[static_cast<size_t>(type)].unpack(reinterpret_cast<const uint8_t*>(stored), block);
}

void storeBlock(DType type, const IntegerBlock& block, std::byte* stored) {
  const auto narrow = type == DType::kQ40 ? pack<DType::kQ40> : pack<DType::kQ41>;
  const auto wide = type == DType::kQ80 ? pack<DType::kQ80> : pack<DType::kQ8Z>;
  (infoOf(type).codeBits == 8 ? wide : narrow)(block, reinterpret_cast<uint8_t*>(stored));
}

void decodeBlock(DType type, const IntegerBlock& block, float* values) {
  kCodecs[static_cast<size_t>(type)].evaluate(block, values);
}

void decodeRow(DType type, const std::byte* stored, std::span<float> values) {
  kCodecs[static_cast<size_t>(type)].decode(reinterpret_cast<const uint8_t*>(stored), values.data(), values.size());
}

void encodeRow(DType type, std::span<const float> values, std::byte* stored) {
  kCodecs[static_cast<size_t>(type)].encode(values.data(), values.size(), reinterpret_cast<uint8_t*>(stored));
}

}  // namespace reprise
