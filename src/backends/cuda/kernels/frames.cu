// The kernels for signals.
#include "backends/cuda/kernels/device.cuh"
#include "backends/cuda/kernels/frames.h"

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

REPRISE_DEVICE float elementOf(const formula::Fold& f, const StepView& /*step*/, int row, int index) {
  const float product = f.products[row * f.frames + index / f.channels][index % f.channels];
  return f.residual.data == nullptr ? product : product + f.residual[row][index];
}

REPRISE_DEVICE float elementOf(const formula::Filter& f, const StepView& step, int row, int index) {
  const Windows& windows = f.windows;
  const int frame = index / windows.channels;
  const int channel = index % windows.channels;
  const float* weights = f.weights + frame % f.phases * windows.taps * windows.channels + channel;
  float sum = f.bias == nullptr ? 0 : f.bias[channel];
  for (int tap = 0; tap < windows.taps; ++tap) {
    sum = fmaf(weights[tap * windows.channels], tapOf(step, windows, row, frame, tap, channel), sum);
  }
  return sum;
}

REPRISE_DEVICE float elementOf(const formula::Snake& f, const StepView& /*step*/, int row, int index) {
  const float x = f.in[row][index];
  const float sine = sinf(f.frequencies[index % f.channels] * x);
  return fmaf(f.magnitudes[index % f.channels], sine * sine, x);
}

REPRISE_DEVICE float elementOf(const formula::LookUp& f, const StepView& step, int row, int index) {
  const auto* table = reinterpret_cast<const float*>(step.sequences[step.rows[row].sequence].slot + f.tableOffset);
  return table[step.rows[row].token * f.tableWidth + f.first + index];
}

template <class Formula>
__global__ void __launch_bounds__(kFrameThreads) fillFrames(const __grid_constant__ FrameArgs<Formula> args) {
  const int row = blockId().x;
  const int index = blockId().y * kFrameThreads + threadId();
  if (row < *args.rows.count && index < args.width) {
    args.out[row][index] = elementOf(args.formula, args.step, row, index);
  }
}

__global__ void __launch_bounds__(kFrameThreads) unfold(const __grid_constant__ FrameArgs<formula::Unfold> args) {
  const Windows& windows = args.formula.windows;
  const int window = blockId().x;
  const int index = blockId().y * kFrameThreads + threadId();
  const int count = *args.rows.count * windows.outputFrames;
  if (window == 0 && index == 0) *args.formula.count = count;
  if (window >= count || index >= args.width) return;
  args.out[window][index] = tapOf(args.step, windows, window / windows.outputFrames, window % windows.outputFrames,
                                  index / windows.channels, index % windows.channels);
}

}  // namespace

template <class Formula>
Kernel<FrameArgs<Formula>> frameKernel() {
  return kernelOf<FrameArgs<Formula>, fillFrames<Formula>>();
}
template Kernel<FrameArgs<formula::Fold>> frameKernel();
template Kernel<FrameArgs<formula::Filter>> frameKernel();
template Kernel<FrameArgs<formula::Snake>> frameKernel();
template Kernel<FrameArgs<formula::LookUp>> frameKernel();

Kernel<FrameArgs<formula::Unfold>> unfoldKernel() { return kernelOf<FrameArgs<formula::Unfold>, unfold>(); }

}  // namespace reprise::cuda
