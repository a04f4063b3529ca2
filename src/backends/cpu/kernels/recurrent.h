#pragma once

#include "backends/cpu/kernels/rows.h"

// Recurrent state advances one token at a time, in fp32, so the boundaries of chunks leave no trace.
namespace reprise::cpu::REPRISE_ISA {

[[gnu::flatten]] inline void convolve(const ConvArgs& given) {
  const ConvArgs args = given;  // a copy, which no store can change
  const int taps = args.op->taps;
  const Activation activation = args.op->activation;
  const float* weights = args.op->weights.data();
  const float* bias = args.op->bias.empty() ? nullptr : args.op->bias.data();
  forEachVector(args.count, [&](Lanes lanes) {
    lanes.offset += args.firstChannel;
    Floats sum = bias == nullptr ? Floats{} : lanes.of(bias);
    for (int tap = 0; tap < taps; ++tap)
      sum = fma(lanes.of(args.inputs[tap]), lanes.of(weights + tap * args.width), sum);
    lanes.put(args.out, activate(activation, sum));
  });
}

// Lanes run across a matrix's columns, which do not affect one another.
template <int Vectors>
inline void scanColumns(const ScanArgs& args, float* cells, int stride, const float* values, float* results) {
  const Floats decay = splat(args.decay);
  Floats updates[Vectors] = {};
  for (int i = 0; i < (args.deltaRule ? args.keyDim : 0); ++i) {
    REPRISE_UNROLL
    for (int v = 0; v < Vectors; ++v)
      updates[v] = fma(load(cells + i * stride + v * kLanes), splat(args.key[i]), updates[v]);
  }
  Floats sums[Vectors];
  REPRISE_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    updates[v] = (load(values + v * kLanes) - updates[v] * decay) * args.strength;
    sums[v] = load(values + v * kLanes) * args.skip;
  }
  for (int i = 0; i < args.keyDim; ++i, cells += stride) {
    const Floats key = splat(args.key[i]);
    const Floats query = splat(args.query[i]);
    REPRISE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Floats cell = fma(load(cells + v * kLanes), decay, key * updates[v]);
      store(cells + v * kLanes, cell);
      sums[v] = fma(cell, query, sums[v]);
    }
  }
  REPRISE_UNROLL
  for (int v = 0; v < Vectors; ++v) store(results + v * kLanes, sums[v]);
}

[[gnu::flatten]] inline void scan(const ScanArgs& given) {
  constexpr int kVectors = 4;
  const ScanArgs args = given;
  const int stride = roundUp(args.columns, 16);
  alignas(64) float row[kStripColumns];
  forEachVector(args.columns, [&](Lanes lanes) { store(row + lanes.offset, lanes.of(args.value)); });
  for (int column = 0; column < args.columns; column += kVectors * kLanes) {
    withConstant<kVectors>(lesser(kVectors, ceilDiv(args.columns - column, kLanes)), [&](auto vectors) {
      scanColumns<vectors()>(args, args.strip + column, stride, row + column, row + column);
    });
  }
  forEachVector(args.columns, [&](Lanes lanes) { lanes.put(args.out, load(row + lanes.offset)); });
}

}  // namespace reprise::cpu::REPRISE_ISA
