#pragma once

#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/rows.h"
#include "backends/cuda/kernels/weights.cuh"

namespace reprise::cuda {
namespace {

struct Element {
  const StepView& step;
  int row;
  int token;
  int channel;
};

REPRISE_DEVICE float valueOf(const formula::Copy& f, const Element& at) { return f.in[at.token][at.channel]; }

REPRISE_DEVICE float valueOf(const formula::Features& f, const Element& at) {
  const float x = f.in[at.row][at.channel];
  const int features = at.step.rows[at.token].features;
  if (features < 0) return x;
  return f.add ? x + f.features[features][at.channel] : f.features[features][at.channel];
}

REPRISE_DEVICE float valueOf(const formula::Arrange& f, const Element& at) {
  const float x = f.in[at.row][f.sources == nullptr ? at.channel : f.sources[at.channel]];
  return f.scales == nullptr ? x : x * f.scales[at.channel];
}

REPRISE_DEVICE float valueOf(const formula::Add& f, const Element& at) {
  return f.left[at.row][at.channel] + f.right[at.row][at.channel];
}

REPRISE_DEVICE float valueOf(const formula::Pointwise& f, const Element& at) {
  const float y = f.function.scale * activate(f.function.activation, f.function.innerScale * f.in[at.row][at.channel]);
  return f.factor.data == nullptr ? y : y * f.factor[at.row][f.oneFactor ? 0 : at.channel];
}

REPRISE_DEVICE float valueOf(const formula::Slice& f, const Element& at) {
  return f.in[at.row][at.channel / f.count * f.period + f.first + at.channel % f.count];
}

REPRISE_DEVICE float valueOf(const formula::Concat& f, const Element& at) {
  return at.channel < f.leftWidth ? f.left[at.row][at.channel] : f.right[at.row][at.channel - f.leftWidth];
}

REPRISE_DEVICE float valueOf(const formula::Gather& f, const Element& at) {
  const StepSequence& sequence = at.step.sequences[at.step.rows[at.token].sequence];
  const GatherOp::Source source = f.sources[at.channel];
  const int from = at.token + source.row;
  return from >= sequence.firstRow && from < sequence.firstRow + sequence.rowCount ? f.in[from][source.channel] : 0;
}

REPRISE_DEVICE float valueOf(const formula::Angles& f, const Element& at) {
  const int index = at.channel % f.count;
  float sine = 0;
  float cosine = 0;
  sincosf(static_cast<float>(at.step.rows[at.token].rotary[f.axes[index]]) * f.frequencies[index], &sine, &cosine);
  return f.scale * (at.channel < f.count ? cosine : sine);
}

REPRISE_DEVICE float valueOf(const formula::Rope& f, const Element& at) {
  const float* x = f.in[at.row] + at.channel;
  const float* angles = f.angles[at.row];
  const int index = at.channel % f.headDim;
  if (index < f.pairs) return *x * angles[index] - x[f.pairs] * angles[f.pairs + index];
  return index < 2 * f.pairs ? *x * angles[index - f.pairs] + x[-f.pairs] * angles[index] : *x;
}

REPRISE_DEVICE float valueOf(const formula::Mixture& f, const Element& at) {
  float sum = 0;
  for (int choice = at.row * f.chosen; choice < (at.row + 1) * f.chosen; ++choice) {
    sum = fmaf(f.weights[choice], f.results[f.slots[choice]][at.channel], sum);
  }
  return sum;
}

template <class Formula>
__global__ void __launch_bounds__(kRowThreads) fillElements(const __grid_constant__ ElementArgs<Formula> args) {
  constexpr int kEach = kElementsPerBlock / kRowThreads;
  const int row = blockId().x;
  const int first = blockId().y * kElementsPerBlock + threadId();
  if (row >= *args.rows.count || first >= args.width) return;
  const int token = args.rows.tokenOf(row);
  // All loads come before the first store, which the compiler could not tell from them.
  float values[kEach] = {};
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int channel = first + i * kRowThreads;
    if (channel < args.width) values[i] = valueOf(args.formula, Element{args.step, row, token, channel});
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (first + i * kRowThreads < args.width) args.out[row][first + i * kRowThreads] = values[i];
  }
}

__global__ void __launch_bounds__(kRowThreads) embed(const __grid_constant__ EmbedArgs args) {
  const Format& format = args.format;
  const int row = blockId().x;
  const int slices = slicesOf(args.width);
  const int slice = blockId().y * kRowThreads + threadId();
  if (row >= args.step.counts->rows || slice >= slices) return;
  const int index = args.byPosition ? args.step.rows[row].position : args.step.rows[row].token;
  const std::byte* panel =
      args.pieces[index / args.pieceChannels] + index % args.pieceChannels / kPanelChannels * format.panelBytes(slices);
  auto* out = reinterpret_cast<float4*>(args.out[row] + slice * kSliceColumns);
  if (!format.quantized) {
    for (int octet = 0; octet < kOctets && slice * kSliceColumns + octet * kOctetColumns < args.width; ++octet) {
      const Octet values =
          unpack(format.type, loadOctet(format.type, panel, slice * kOctets + octet, index % kPanelChannels));
      out[2 * octet] = values.low;
      out[2 * octet + 1] = values.high;
    }
    return;
  }
  Slice weights = unpack(format, loadSlice(format, panel, slices, slice, index % kPanelChannels));
  centre(format, weights);
#pragma unroll
  for (int quad = 0; quad < kQuads; ++quad) {
    const float4 x = fromBytes(weights.codes[quad], weights.scale[2 * quad / kQuads]);
    const float min = weights.min[2 * quad / kQuads];
    out[quad] = {x.x - min, x.y - min, x.z - min, x.w - min};
  }
}

__global__ void __launch_bounds__(kRowThreads) normalizeRuns(const __grid_constant__ RunNormArgs args) {
  const int row = blockId().x;
  const int run = blockId().y * (kRowThreads / kWarp) + warpId();
  if (row >= *args.rows.count || run >= args.runs) return;
  const float* in = args.in[row] + run * args.length;
  float* out = args.out[row] + run * args.length;
  const auto length = static_cast<float>(args.length);
  float mean = 0;
  if (args.norm.centred) {
    for (int i = laneId(); i < args.length; i += kWarp) mean += in[i];
    mean = sumOfLanes<kWarp>(mean) / length;
  }
  float squares = 0;
  for (int i = laneId(); i < args.length; i += kWarp) squares = fmaf(in[i] - mean, in[i] - mean, squares);
  const float scale = 1 / sqrtf(sumOfLanes<kWarp>(squares) / length + args.norm.epsilon);
  const int term = run * args.length % args.gainSize;
  for (int i = laneId(); i < args.length; i += kWarp) {
    const float y = (load<float>(in + i) - mean) * scale * load<float>(args.norm.gain + term + i);
    out[i] = args.norm.bias == nullptr ? y : y + load<float>(args.norm.bias + term + i);
  }
}

}  // namespace
}  // namespace reprise::cuda
