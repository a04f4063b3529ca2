#pragma once

#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/device.cuh"
#include "base/half.h"

namespace reprise::cuda {
namespace {

// One head of one token.
struct KvToken {
  std::byte* key = nullptr;  // its first word
  std::byte* value = nullptr;
};

REPRISE_DEVICE KvToken tokenAt(const StepView& step, const KvPages& kv, int sequence, int position, int head) {
  const HeadLayout& layout = kv.head;
  const int index = kv.scratch == nullptr ? position : step.sequences[sequence].firstRow + position;
  const size_t page = index >> layout.pageShift;
  std::byte* start = kv.scratch == nullptr ? kv.pages[kv.tableStarts[sequence] + page] + kv.offset
                                           : kv.scratch + page * kv.kvHeads * layout.bytes();
  start += head * layout.bytes();
  const int token = index & ((1 << layout.pageShift) - 1);
  return {start + token * kWordBytes, start + layout.keyBytes() + token * layout.valueStride()};
}

// From a token's value, to the scale of a channel of it or of its key.
REPRISE_DEVICE int scaleOffset(const HeadLayout& layout, bool ofKey, int channel) {
  return layout.paddedDim() + 4 * ((ofKey ? layout.scales() : 0) + channel / kKvBlock);
}

__global__ void __launch_bounds__(kRowThreads) storeKv(const __grid_constant__ StoreKvArgs args) {
  static_assert(kKvBlock == kWarp);
  const HeadLayout& layout = args.kv.head;
  const int row = blockId().x;
  const int unit = blockId().y * (kRowThreads / kWarp) + warpId();
  const bool isKey = unit % 2 == 0;
  const int head = unit / 2 / layout.scales();
  const int channel = unit / 2 % layout.scales() * kKvBlock + laneId();
  if (row >= args.step.counts->rows || head >= args.kv.kvHeads) return;
  const KvToken token = tokenAt(args.step, args.kv, args.step.rows[row].sequence, args.step.rows[row].position, head);
  float x = channel < layout.dim ? (isKey ? args.keys : args.values)[row][head * layout.dim + channel] : 0;
  if (layout.type == KvType::kQ8) {
    const float magnitude = __int_as_float(maxOfLanes<kWarp>(magnitudeBits(x)));
    x *= magnitude > 1e-30F ? 127 / magnitude : 0;
    if (laneId() == 0) *reinterpret_cast<float*>(token.value + scaleOffset(layout, isKey, channel)) = magnitude / 127;
  }
  if (channel >= layout.paddedDim()) return;
  const int byte = channel * elementBytes(layout.type);
  std::byte* to =
      isKey ? token.key + (byte / kWordBytes * kWordBytes << layout.pageShift) + byte % kWordBytes : token.value + byte;
  if (layout.type == KvType::kF32) {
    *reinterpret_cast<float*>(to) = x;
  } else if (layout.type == KvType::kF16) {
    *reinterpret_cast<uint16_t*>(to) = toHalf(x > kHalfMax ? kHalfMax : x < -kHalfMax ? -kHalfMax : x);
  } else {
    *reinterpret_cast<int8_t*>(to) = static_cast<int8_t>(__float2int_rn(x));
  }
}

// HeadLayout::kUnit channels of a key, from `channel` on.
template <KvType Type>
REPRISE_DEVICE void loadKey(const HeadLayout& layout, const KvToken& token, int channel, float4 (&quads)[4]) {
  const auto word = [&](int index) { return load<uint4>(token.key + (index * kWordBytes << layout.pageShift)); };
  const int unit = channel / HeadLayout::kUnit;
  if constexpr (Type == KvType::kF32) {
#pragma unroll
    for (int i = 0; i < 4; ++i) quads[i] = floatsOf(word(4 * unit + i));
  } else if constexpr (Type == KvType::kF16) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint4 halves = word(2 * unit + i);
      quads[2 * i] = fromHalves(halves.x, halves.y);
      quads[2 * i + 1] = fromHalves(halves.z, halves.w);
    }
  } else {
    const uint4 codes = word(unit);
    const auto scale = load<float>(token.value + scaleOffset(layout, true, channel));
    quads[0] = fromBytes(codes.x, scale);
    quads[1] = fromBytes(codes.y, scale);
    quads[2] = fromBytes(codes.z, scale);
    quads[3] = fromBytes(codes.w, scale);
  }
}

// Four channels of a value, or zeros where there is none. The conversion is apart, so that loads can run ahead of it.
template <KvType Type>
REPRISE_DEVICE uint4 loadValue(const HeadLayout& layout, const std::byte* value, int channel) {
  if (value == nullptr) return {};
  if constexpr (Type == KvType::kF32) {
    return load<uint4>(value + 4 * channel);
  } else if constexpr (Type == KvType::kF16) {
    const auto halves = load<uint2>(value + 2 * channel);
    return {halves.x, halves.y, 0, 0};
  } else {
    return {load<uint32_t>(value + channel), load<uint32_t>(value + scaleOffset(layout, false, channel)), 0, 0};
  }
}

template <KvType Type>
REPRISE_DEVICE float4 unpackValue(uint4 stored) {
  if (Type == KvType::kF32) return floatsOf(stored);
  return Type == KvType::kF16 ? fromHalves(stored.x, stored.y) : fromBytes(stored.x, __uint_as_float(stored.y));
}

}  // namespace
}  // namespace reprise::cuda
