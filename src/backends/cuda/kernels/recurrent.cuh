#pragma once

#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/recurrent.h"

namespace reprise::cuda {
namespace {

// A token needs only the inputs before it, so the warps share out the tokens.
__global__ void __launch_bounds__(kConvThreads) convolve(const __grid_constant__ ConvArgs args) {
  if (blockId().x >= args.step.counts->sequences) return;
  const StepSequence sequence = args.step.sequences[blockId().x];
  const int channel = blockId().y * kWarp + laneId();
  const int count = channel < args.channels ? sequence.rowCount : 0;
  const int kept = args.taps - 1;
  const bool fresh = args.step.rows[sequence.firstRow].position == 0;
  const auto historyIn = [&](std::byte* slot) {
    return View{reinterpret_cast<float*>(slot + args.stateOffset), args.channels};
  };
  // `token` counts from the run's first, and those before it are in the state.
  const auto inputOf = [&](int token) {
    if (token >= 0) return load<float>(args.in[sequence.firstRow + token] + channel);
    return fresh ? 0 : historyIn(sequence.slot)[kept + token][channel];
  };
  const auto keep = [&](int token, std::byte* slot) {
    for (int tap = 0; tap < kept; ++tap) historyIn(slot)[tap][channel] = inputOf(token + 1 - kept + tap);
  };
  for (int token = warpId(); token < count; token += kConvThreads / kWarp) {
    float sum = args.bias == nullptr ? 0 : load<float>(args.bias + channel);
    for (int tap = 0; tap < args.taps; ++tap) {
      sum = fmaf(load<float>(args.weights + tap * args.channels + channel), inputOf(token - kept + tap), sum);
    }
    args.out[sequence.firstRow + token][channel] = activate(args.activation, sum);
    if (std::byte* snapshot = args.step.rows[sequence.firstRow + token].snapshot) keep(token, snapshot);
  }
  __syncthreads();
  if (warpId() == 0 && count > 0) keep(count - 1, sequence.slot);
}

// Some tokens' inputs, fetched together so that the serial part waits for no memory.
template <int Quads>
struct ScanChunk {
  static constexpr int kTokens = 16;

  float4 keys[kTokens][Quads][kScanLanes];
  float4 queries[kTokens][Quads][kScanLanes];
  float values[kTokens][kScanColumns];
  float decays[kTokens];
  float gains[kTokens];  // the step, or the delta rule's beta
  std::byte* snapshots[kTokens];

  REPRISE_DEVICE void fetch(const ScanArgs& args, const ScanHead& head, int firstRow, int count) {
    constexpr int kCells = Quads * kScanLanes * 4;
    for (int i = threadId(); i < count * kCells; i += kScanThreads) {
      const int row = firstRow + i / kCells;
      const int channel = head.keyHead * args.keyDim + i % kCells;
      const bool exists = i % kCells < args.keyDim;
      reinterpret_cast<float*>(keys)[i] = exists ? load<float>(args.keys[row] + channel) : 0;
      reinterpret_cast<float*>(queries)[i] = exists ? load<float>(args.queries[row] + channel) : 0;
    }
    for (int i = threadId(); i < count * kScanColumns; i += kScanThreads) {
      const int column = blockId().z * kScanColumns + i % kScanColumns;
      const float* row = args.values[firstRow + i / kScanColumns] + blockId().y * args.valueDim;
      values[i / kScanColumns][i % kScanColumns] = column < args.valueDim ? load<float>(row + column) : 0;
    }
    if (threadId() >= count) return;
    const int row = firstRow + threadId();
    const float raw = args.steps[row][blockId().y] + head.stepBias;
    const float softplus = raw > 20 ? raw : log1pf(expf(raw));
    const float step = softplus < args.minStep ? args.minStep : softplus > args.maxStep ? args.maxStep : softplus;
    decays[threadId()] = expf(step * head.rate);
    gains[threadId()] = args.betas.data == nullptr ? step : sigmoid(args.betas[row][blockId().y]);
    snapshots[threadId()] = args.step.rows[row].snapshot;
  }

  // Takes a column past one token, and returns query . column.
  REPRISE_DEVICE float advance(int token, float value, bool deltaRule, float4 (&cells)[Quads]) const {
    const int lane = threadId() % kScanLanes;
    const float decay = decays[token];
    float recalled = 0;
#pragma unroll
    for (int quad = 0; quad < Quads; ++quad) {
      cells[quad] = {cells[quad].x * decay, cells[quad].y * decay, cells[quad].z * decay, cells[quad].w * decay};
      if (deltaRule) recalled += addProducts(0, keys[token][quad][lane], cells[quad]);
    }
    if (deltaRule) recalled = sumOfLanes<kScanLanes>(recalled);
    const float update = gains[token] * (value - recalled);
    float out = 0;
#pragma unroll
    for (int quad = 0; quad < Quads; ++quad) {
      cells[quad] = addScaled(cells[quad], update, keys[token][quad][lane]);
      out += addProducts(0, queries[token][quad][lane], cells[quad]);
    }
    return sumOfLanes<kScanLanes>(out);
  }
};

template <int Quads>
__global__ void __launch_bounds__(kScanThreads) scan(const __grid_constant__ ScanArgs args) {
  if (blockId().x >= args.step.counts->sequences) return;
  const StepSequence sequence = args.step.sequences[blockId().x];
  const ScanHead head = args.heads[blockId().y];
  const int column = blockId().z * kScanColumns + threadId() / kScanLanes;
  const int firstCell = (blockId().y * static_cast<int>(gridDim.z) + blockId().z) * Quads * kScanThreads + threadId();
  const auto cellsIn = [&](std::byte* slot) { return reinterpret_cast<float4*>(slot + args.stateOffset) + firstCell; };
  const bool fresh = args.step.rows[sequence.firstRow].position == 0;
  float4 cells[Quads];
#pragma unroll
  for (int quad = 0; quad < Quads; ++quad) cells[quad] = fresh ? float4{} : cellsIn(sequence.slot)[quad * kScanThreads];
  const auto keep = [&](std::byte* slot) {
#pragma unroll
    for (int quad = 0; quad < Quads; ++quad) cellsIn(slot)[quad * kScanThreads] = cells[quad];
  };

  using Chunk = ScanChunk<Quads>;
  auto& chunk = shared<Chunk>();
  for (int first = 0; first < sequence.rowCount; first += Chunk::kTokens) {
    const int count = min(Chunk::kTokens, sequence.rowCount - first);
    if (first > 0) __syncthreads();
    chunk.fetch(args, head, sequence.firstRow + first, count);
    __syncthreads();
#pragma unroll 1
    for (int token = 0; token < count; ++token) {
      const float value = chunk.values[token][threadId() / kScanLanes];
      const float out = chunk.advance(token, value, args.betas.data != nullptr, cells);
      if (threadId() % kScanLanes == 0 && column < args.valueDim) {
        args.out[sequence.firstRow + first + token][blockId().y * args.valueDim + column] = fmaf(head.skip, value, out);
      }
      if (chunk.snapshots[token] != nullptr) keep(chunk.snapshots[token]);
    }
  }
  keep(sequence.slot);
}

}  // namespace
}  // namespace reprise::cuda
