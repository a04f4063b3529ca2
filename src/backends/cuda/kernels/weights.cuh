#pragma once

#include "backends/cuda/kernels/device.cuh"
#include "backends/cuda/kernels/weights.h"

namespace reprise::cuda {

constexpr uint32_t kEachByte = 0x01010101;
// A quad is four neighbouring columns, which are one word of codes.
constexpr int kQuads = kSliceColumns / 4;

// One channel's slice as it is stored. Loading is apart from unpacking, so that several loads can be under way.
struct StoredSlice {
  uint4 first;   // the 4-bit plane, or half of the 8-bit one
  uint4 second;  // its other half, or the 2-bit plane in x and y and the 1-bit plane in z
  uint32_t scales;
  uint32_t blockScales;
};

// weight = scale * (code - Format::offset) - min, for each half. The codes are signed bytes.
struct Slice {
  uint32_t codes[kQuads];
  float scale[2];
  float min[2];
};

REPRISE_DEVICE StoredSlice loadSlice(const Format& format, const std::byte* panel, int slices, int slice, int channel) {
  const std::byte* start = panel + slice * format.sliceBytes();
  StoredSlice stored{};
  if (format.bits >= 4) stored.first = loadStreaming(start + channel * kWordBytes);
  if (format.bits == 8) stored.second = loadStreaming(start + (kPanelChannels + channel) * kWordBytes);
  if ((format.bits & 2) != 0) {
    const auto words = load<uint2>(start + format.planeOffset(2) + channel * 8);
    stored.second.x = words.x;
    stored.second.y = words.y;
  }
  if ((format.bits & 1) != 0) stored.second.z = load<uint32_t>(start + format.planeOffset(1) + channel * 4);
  const std::byte* scales = start + format.codeBytes() + channel * format.scaleBytes();
  stored.scales = format.scaleBytes() == 4 ? load<uint32_t>(scales) : load<uint16_t>(scales);
  if (format.grouped) {
    stored.blockScales = load<uint32_t>(panel + format.blockScaleOffset(slices, slice / kSlicesPerBlock) + channel * 4);
  }
  return stored;
}

REPRISE_DEVICE uint32_t lookUp(const Format& format, uint32_t codes) {
  const uint32_t nibbles = __byte_perm(codes | codes >> 4, 0, 0x4420);
  const uint32_t low = __byte_perm(format.table[0], format.table[1], nibbles & 0x7777);
  const uint32_t high = __byte_perm(format.table[2], format.table[3], nibbles & 0x7777);
  return __byte_perm(low, high, 0x3210 | (nibbles & 0x8888) >> 1);
}

// Adds one plane to the codes. In a plane of b bits, 8 / b quads share a word.
template <int Plane>
REPRISE_DEVICE void addPlane(const Format& format, const uint32_t* words, Slice& slice) {
  if ((format.bits & Plane) == 0) return;
#pragma unroll
  for (int quad = 0; quad < kQuads; ++quad) {
    const uint32_t field = words[quad * Plane / 8] >> (quad * Plane % 8) & ((1U << Plane) - 1) * kEachByte;
    slice.codes[quad] |= field << format.bitsBefore(Plane);
  }
}

REPRISE_DEVICE void unpackScales(const Format& format, const StoredSlice& stored, Slice& slice) {
  const uint32_t both = format.grouped ? stored.blockScales : stored.scales;
  const float scale = format.bfloatScale ? __uint_as_float(both << 16) : fromHalf(both);
  const float min = format.hasMin ? fromHalf(both >> 16) : 0;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float groupScale = 1;
    float groupMin = 1;
    if (format.halved && format.hasMin) {
      groupScale = static_cast<float>(stored.scales >> (8 * half) & 15);
      groupMin = static_cast<float>(stored.scales >> (8 * half + 4) & 15);
    } else if (format.grouped) {
      groupScale = signedByte(stored.scales, format.halved ? half : 0);
      groupMin = signedByte(stored.scales, 1);
    }
    slice.scale[half] = scale * groupScale;
    slice.min[half] = min * groupMin;
  }
}

REPRISE_DEVICE Slice unpack(const Format& format, const StoredSlice& stored) {
  const uint32_t words[kQuads] = {stored.first.x,  stored.first.y,  stored.first.z,  stored.first.w,
                                  stored.second.x, stored.second.y, stored.second.z, stored.second.w};
  Slice slice{};
  addPlane<8>(format, words, slice);
  addPlane<4>(format, words, slice);
  addPlane<2>(format, words + 4, slice);
  addPlane<1>(format, words + 6, slice);
  if (format.hasTable) {
#pragma unroll
    for (uint32_t& codes : slice.codes) codes = lookUp(format, codes);
  }
  unpackScales(format, stored, slice);
  return slice;
}

// Subtracts the offset from each code. The top bits keep the bytes from borrowing.
REPRISE_DEVICE void centre(const Format& format, Slice& slice) {
  if (format.offset == 0) return;
#pragma unroll
  for (uint32_t& codes : slice.codes) codes = ((codes | 0x80808080) - format.offset * kEachByte) ^ 0x80808080;
}

// Floats go eight columns at a time.
constexpr int kOctetColumns = 8;
constexpr int kOctets = kSliceColumns / kOctetColumns;

struct StoredOctet {
  uint4 first;
  uint4 second;  // only in fp32
};

struct Octet {
  float4 low;
  float4 high;
};

REPRISE_DEVICE StoredOctet loadOctet(DType type, const std::byte* panel, int octet, int channel) {
  const std::byte* start = panel + ((type == DType::kF32 ? 2 * octet : octet) * kPanelChannels + channel) * kWordBytes;
  StoredOctet stored{loadStreaming(start), {}};
  if (type == DType::kF32) stored.second = loadStreaming(start + kPanelChannels * kWordBytes);
  return stored;
}

REPRISE_DEVICE Octet unpack(DType type, const StoredOctet& stored) {
  const uint4 words = stored.first;
  if (type == DType::kF32) return {floatsOf(words), floatsOf(stored.second)};
  if (type == DType::kF16) return {fromHalves(words.x, words.y), fromHalves(words.z, words.w)};
  return {floatsOf({words.x << 16, words.x & 0xFFFF0000, words.y << 16, words.y & 0xFFFF0000}),
          floatsOf({words.z << 16, words.z & 0xFFFF0000, words.w << 16, words.w & 0xFFFF0000})};
}

}  // namespace reprise::cuda
