#pragma once

#include "backends/cuda/kernels/frames.h"
#include "backends/cuda/kernels/rows.cuh"

namespace reprise::cuda {
namespace {

REPRISE_DEVICE float tapOf(const StepView& step, const Windows& windows, int row, int frame, int tap, int channel) {
  const StepSequence& sequence = step.sequences[step.rows[row].sequence];
  const int source = windows.sources[frame * windows.taps + tap];
  const int first = (sequence.firstRow - row) * windows.inputFrames;
  const int last = first + sequence.rowCount * windows.inputFrames - 1;
  const int nearest = source < first ? first : source > last ? last : source;
  if (nearest != source && (!windows.repeatsEdges || source == kNoFrame)) return 0;
  const int from = row * windows.inputFrames + nearest;
  return windows.in[from / windows.inputFrames][from % windows.inputFrames * windows.channels + channel];
}

REPRISE_DEVICE float valueOf(const formula::Fold& f, const Element& at) {
  const float product = f.products[at.row * f.frames + at.channel / f.channels][at.channel % f.channels];
  return f.residual.data == nullptr ? product : product + f.residual[at.row][at.channel];
}

REPRISE_DEVICE float valueOf(const formula::Filter& f, const Element& at) {
  const Windows& windows = f.windows;
  const int frame = at.channel / windows.channels;
  const int channel = at.channel % windows.channels;
  const float* weights = f.weights + frame % f.phases * windows.taps * windows.channels + channel;
  float sum = f.bias == nullptr ? 0 : f.bias[channel];
  for (int tap = 0; tap < windows.taps; ++tap) {
    sum = fmaf(weights[tap * windows.channels], tapOf(at.step, windows, at.row, frame, tap, channel), sum);
  }
  return sum;
}

REPRISE_DEVICE float valueOf(const formula::Snake& f, const Element& at) {
  const float x = f.in[at.row][at.channel];
  const float sine = sinf(f.frequencies[at.channel % f.channels] * x);
  return fmaf(f.magnitudes[at.channel % f.channels], sine * sine, x);
}

REPRISE_DEVICE float valueOf(const formula::LookUp& f, const Element& at) {
  const StepRow& row = at.step.rows[at.token];
  const auto* table = reinterpret_cast<const float*>(at.step.sequences[row.sequence].slot + f.tableOffset);
  return table[row.token * f.tableWidth + f.first + at.channel];
}

__global__ void __launch_bounds__(kUnfoldThreads) unfold(const __grid_constant__ ElementArgs<formula::Unfold> args) {
  const Windows& windows = args.formula.windows;
  const int window = blockId().x;
  const int index = blockId().y * kUnfoldThreads + threadId();
  const int count = *args.rows.count * windows.outputFrames;
  if (window == 0 && index == 0) *args.formula.count = count;
  if (window >= count || index >= args.width) return;
  args.out[window][index] = tapOf(args.step, windows, window / windows.outputFrames, window % windows.outputFrames,
                                  index / windows.channels, index % windows.channels);
}

}  // namespace
}  // namespace reprise::cuda
