#pragma once

#include "backends/cpu/kernels/matmul.h"

// An adapter's second product. A rank is too short for a slice of integers, so this one is in floats at any type.
namespace reprise::cpu::REPRISE_ISA {

template <DType Type, int Rows>
[[gnu::flatten, gnu::noinline]] void addUpRows(const AddUpArgs& given) {
  constexpr bool kBytes = Type == DType::kQ80;
  constexpr int kWidth = kBytes ? 1 : infoOf(Type).blockBytes;
  const AddUpArgs args = given;  // a copy, which no store can change
  const std::byte* next = args.up.data + args.firstPanel * args.up.panelBytes();
  const float* reduced = args.reduced + args.up.firstReduced;
  for (int panel = 0; panel < args.panelCount; ++panel) {
    const std::byte* scales = next;
    if constexpr (kBytes) next += UpMatrix::kScaleBytes;
    Floats sums[Rows][kVectorsPerPanel] = {};
    for (int i = 0; i < args.up.rank; ++i, next += kWidth * kPanelChannels) {
      __builtin_prefetch(next + kPrefetchBytes);
      REPRISE_UNROLL
      for (int v = 0; v < kVectorsPerPanel; ++v) {
        const std::byte* from = next + v * kLanes * kWidth;
        const Floats w = kBytes ? toFloats(loadBytes(from)) : loadAs<Type>(from);
        REPRISE_UNROLL
        for (int row = 0; row < Rows; ++row) sums[row][v] = fma(w, splat(reduced[row * args.stride + i]), sums[row][v]);
      }
    }
    REPRISE_UNROLL
    for (int v = 0; v < kVectorsPerPanel; ++v) {
      const Floats scale = (kBytes ? loadAs<DType::kBf16>(scales + v * kLanes * 2) : splat(1.0F)) * args.up.scale;
      REPRISE_UNROLL
      for (int row = 0; row < Rows; ++row) {
        float* out = args.products + (row * args.panelCount + panel) * kPanelChannels + v * kLanes;
        store(out, fma(sums[row][v], scale, load(out)));
      }
    }
  }
}

inline void addUp(const AddUpArgs& args) {
  withConstant<kTileRows>(args.rows, [&](auto rows) {
    if (args.up.type == DType::kQ80) addUpRows<DType::kQ80, rows()>(args);
    if (args.up.type == DType::kF32) addUpRows<DType::kF32, rows()>(args);
    if (args.up.type == DType::kF16) addUpRows<DType::kF16, rows()>(args);
    if (args.up.type == DType::kBf16) addUpRows<DType::kBf16, rows()>(args);
  });
}

}  // namespace reprise::cpu::REPRISE_ISA
