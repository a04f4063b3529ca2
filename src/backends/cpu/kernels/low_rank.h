#pragma once

#include "backends/cpu/kernels/weights.h"

// An adapter's second product, whose columns are too few for the kernels of whole matrices.
namespace reprise::cpu::REPRISE_ISA {

template <int Rows>
using PanelSums = Floats[Rows][kVectorsPerPanel];

template <DType Type, int Rows>
inline void sumUpFloats(const AddUpArgs& args, const std::byte* panel, PanelSums<Rows>& sums) {
  constexpr int kWidth = infoOf(Type).blockBytes;
  const float* reduced = args.reduced.floats + args.up.firstReduced;
  for (int i = 0; i < args.up.rank; ++i, panel += kWidth * kPanelChannels) {
    REPRISE_UNROLL
    for (int v = 0; v < kVectorsPerPanel; ++v) {
      const Floats w = loadAs<Type>(panel + v * kLanes * kWidth);
      REPRISE_UNROLL
      for (int row = 0; row < Rows; ++row) {
        sums[row][v] = fma(w, splat(reduced[row * args.reduced.width + i]), sums[row][v]);
      }
    }
  }
}

template <int Rows>
inline void sumUpBytes(const AddUpArgs& args, const std::byte* codes, PanelSums<Rows>& sums) {
  constexpr int kQuads = kPanelChannels / 4;
  const size_t stride = args.reduced.width / kPanelChannels;
  const InputBlock* inputs = args.reduced.blocks + args.up.firstReduced / kPanelChannels;
  for (int i = 0; i < args.up.rank; i += kPanelChannels, codes += kQuads * kQuadBytes, ++inputs) {
    forTile<kVectorsPerPanel, Rows>([&](int v, int row) {
      const InputBlock& input = inputs[row * stride];
      const Ints initial = splat(input.signedStart);
      Ints product = Dot<8>::start(initial);
      REPRISE_UNROLL
      for (int quad = 0; quad < kQuads; ++quad) {
        product = Dot<8>::add(product, load<Ints>(codes + quad * kQuadBytes + v * kLanes * 4),
                              splat(load<int32_t>(&input.codes[4 * quad])));
      }
      sums[row][v] = fma(toFloats(Dot<8>::end(product, initial)), splat(input.scale), sums[row][v]);
    });
  }
}

template <DType Type, int Rows>
[[gnu::flatten, gnu::noinline]] void addUpRows(const AddUpArgs& given) {
  constexpr bool kBytes = Type == DType::kQ80;
  const AddUpArgs args = given;  // a copy, which no store can change
  const size_t bytes = args.up.panelBytes();
  for (int index = 0; index < args.panelCount; ++index) {
    const std::byte* panel = args.up.data + (args.firstPanel + index) * bytes;
    PanelSums<Rows> sums = {};
    if constexpr (kBytes) {
      sumUpBytes<Rows>(args, panel + UpMatrix::kScaleBytes, sums);
    } else {
      sumUpFloats<Type, Rows>(args, panel, sums);
    }
    REPRISE_UNROLL
    for (int v = 0; v < kVectorsPerPanel; ++v) {
      const Floats scale = (kBytes ? loadAs<DType::kBf16>(panel + v * kLanes * 2) : splat(1.0F)) * args.up.scale;
      REPRISE_UNROLL
      for (int row = 0; row < Rows; ++row) {
        float* out = args.products + (row * args.panelCount + index) * kPanelChannels + v * kLanes;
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
