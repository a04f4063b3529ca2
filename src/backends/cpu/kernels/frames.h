#pragma once

#include "backends/cpu/kernels/weights.h"

// Convolutions and activations of signals. Every output adds its terms in ascending order, in one lane.
namespace reprise::cpu::REPRISE_ISA {

// A tile has the shape of attention's, which fills the registers with sums of floats.
constexpr int kTileFrames = kTileQueries;
constexpr int kFramePanels = attentionVectors(kTileFrames) / kVectorsPerPanel;

template <DType Type, int Panels>
[[gnu::flatten, gnu::noinline]] void multiplyFrameTile(const FrameProductArgs& args, int firstPanel, int firstFrame) {
  constexpr int kVectors = Panels * kVectorsPerPanel;
  constexpr int kWidth = infoOf(Type).blockBytes;
  const ptrdiff_t channels = args.channels;
  PanelCursor<kVectors> cursor;
  REPRISE_UNROLL
  for (int panel = 0; panel < Panels; ++panel) {
    cursor.panels[panel] = args.panels + (firstPanel + panel) * (args.taps * channels * kWidth * kPanelChannels);
  }
  // Where the count does not divide, the last frame is computed again.
  const auto frameOf = [&](int row) { return lesser(firstFrame + row, args.frames - 1); };
  Floats sums[kTileFrames][kVectors] = {};
  for (int tap = 0; tap < args.taps; ++tap) {
    const float* inputs[kTileFrames];
    REPRISE_UNROLL
    for (int row = 0; row < kTileFrames; ++row) inputs[row] = args.windows[frameOf(row) * args.taps + tap];
    for (ptrdiff_t channel = 0; channel < channels; ++channel, cursor.advance(kWidth * kPanelChannels)) {
      cursor.prefetch(0, 1);
      Floats w[kVectors];
      REPRISE_UNROLL
      for (int v = 0; v < kVectors; ++v) w[v] = loadAs<Type>(cursor.at(v, 0, kWidth));
      forTile<kTileFrames, kVectors>(
          [&](int row, int v) { sums[row][v] = fma(w[v], splat(inputs[row][channel]), sums[row][v]); });
    }
  }
  float* const products = args.products + firstPanel * kPanelChannels;
  const int stride = args.panelCount * kPanelChannels;
  const int last = args.frames - 1;
  forTile<kTileFrames, kVectors>(
      [&](int row, int v) { store(products + lesser(firstFrame + row, last) * stride + v * kLanes, sums[row][v]); });
}

template <DType Type>
void multiplyFramesAs(const FrameProductArgs& args) {
  for (int panel = 0; panel < args.panelCount; panel += kFramePanels) {
    withConstant<kFramePanels>(lesser(kFramePanels, args.panelCount - panel), [&](auto panels) {
      for (int frame = 0; frame < args.frames; frame += kTileFrames) {
        multiplyFrameTile<Type, panels()>(args, panel, frame);
      }
    });
  }
}

inline void multiplyFrames(const FrameProductArgs& args) {
  if (args.type == DType::kF16) return multiplyFramesAs<DType::kF16>(args);
  if (args.type == DType::kBf16) return multiplyFramesAs<DType::kBf16>(args);
  multiplyFramesAs<DType::kF32>(args);
}

[[gnu::flatten]] inline void filterFrames(const FrameFilterArgs& given) {
  const FrameFilterArgs args = given;  // a copy, which no store can change
  const float* const* window = args.windows;
  float* out = args.out;
  for (int frame = 0, phase = args.firstPhase; frame < args.frames; ++frame) {
    const float* weights = args.weights + phase * args.taps * args.channels;
    forEachVector(args.channels, [&](Lanes lanes) {
      Floats sum = args.bias == nullptr ? Floats{} : lanes.of(args.bias);
      for (int tap = 0; tap < args.taps; ++tap) {
        sum = fma(lanes.of(weights + tap * args.channels), lanes.of(window[tap]), sum);
      }
      lanes.put(out, sum);
    });
    window += args.taps;
    out += args.channels;
    phase = phase + 1 == args.phases ? 0 : phase + 1;
  }
}

// Within 4e-7 for |x| up to 10,000, and never far outside 0 to 1.
inline Floats sineSquared(Floats x) {
  const Floats halfTurns = fma(x, splat(0.318309886F), splat(kRounder)) - kRounder;
  // Pi in three parts, of which the first two multiply exactly.
  REPRISE_UNROLL
  for (const float part : {-3.140625F, -9.67502594e-4F, -1.50995799e-7F}) x = fma(halfTurns, splat(part), x);
  const Floats square = min(x * x, splat(2.5F));
  Floats series = splat(-1.0F / 39916800);
  REPRISE_UNROLL
  for (const float term : {1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1.0F})
    series = fma(series, square, splat(term));
  return series * series * square;
}

[[gnu::flatten]] inline void snake(const float* frequencies, const float* magnitudes, int channels, const float* in,
                                   float* out, int width) {
  for (const float* end = in + width; in < end; in += channels, out += channels) {
    forEachVector(channels, [&](Lanes lanes) {
      const Floats x = lanes.of(in);
      lanes.put(out, fma(lanes.of(magnitudes), sineSquared(x * lanes.of(frequencies)), x));
    });
  }
}

constexpr FrameKernels frameKernels() { return {multiplyFrames, filterFrames, snake}; }

}  // namespace reprise::cpu::REPRISE_ISA
