#pragma once

#include "backends/cuda/kernels/product.cuh"

// Products for decode, which memory bounds. A block takes a panel, and a thread one segment of one channel, so that no
// sum crosses threads before the segments are added.
namespace reprise::cuda {
namespace {

// One thread's share of a panel.
struct Strip {
  const std::byte* panel;
  int slices;  // of the panel
  int first;
  int end;
  int channel;
};

struct VectorInput {
  InputCodes codes[kMaxVectorSlices];
  InputScale scales[kMaxVectorSlices];
};

REPRISE_DEVICE float addSlice(float sum, const Format& format, const Slice& weights, uint4 low, uint4 high,
                              const InputScale& input) {
  const uint32_t quads[kQuads] = {low.x, low.z, high.x, high.z, low.y, low.w, high.y, high.w};
  int dot = 0;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (half == 0 || format.halved) dot = kBiasBits - format.offset * codeSumOf(input, format.halved, half);
#pragma unroll
    for (int quad = half * kQuads / 2; quad < (half + 1) * kQuads / 2; ++quad) {
      dot = __dp4a(static_cast<int>(weights.codes[quad]), static_cast<int>(quads[quad]), dot);
    }
    if (half == 0 && !format.halved) continue;
    sum = addGroup(sum, dot, weights.scale[half], input.scale);
    if (format.hasMin) sum = fmaf(weights.min[half], negatedSumOf(input, format.halved, half), sum);
  }
  return sum;
}

template <DType Type>
struct QuantizedDots {
  static constexpr bool kQuantized = true;

  template <int Rows>
  static REPRISE_DEVICE void add(const LinearArgs& args, const RowRun& run, const Strip& strip, float (&sums)[Rows]) {
    // Slices whose loads are under way together.
    constexpr int kDepth = Rows > 1 || kFormatOf<Type>.bits >= 8 ? 2 : 4;
    const Format& format = formatFor<Type>(args);
#pragma unroll 1
    for (int first = strip.first; first < strip.end; first += kDepth) {
      StoredSlice stored[kDepth];
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        stored[i] = loadSlice(format, strip.panel, strip.slices, min(first + i, strip.end - 1), strip.channel);
      }
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        const bool exists = first + i < strip.end;
        const int slice = min(first + i, strip.end - 1);
        const Slice weights = unpack(format, stored[i]);
#pragma unroll
        for (int row = 0; row < Rows; ++row) {
          if (Rows > 1 && row >= run.count) break;
          const float sum = addRow<Rows>(sums[row], args, format, weights, (run.first + row) * strip.slices, slice);
          sums[row] = exists ? sum : sums[row];
        }
      }
    }
  }

  template <int Rows>
  static REPRISE_DEVICE float addRow(float sum, const LinearArgs& args, const Format& format, const Slice& weights,
                                     int rowStart, int slice) {
    if constexpr (Rows == 1) {
      const auto& input = shared<VectorInput>();
      const auto* codes = reinterpret_cast<const uint4*>(&input.codes[slice]);
      return addSlice(sum, format, weights, codes[0], codes[1], input.scales[slice]);
    } else {
      const uint32_t* codes = args.prepared.codes[rowStart + slice].words;
      return addSlice(sum, format, weights, load<uint4>(codes), load<uint4>(codes + 4),
                      scaleFrom(load<uint2>(args.prepared.scales + rowStart + slice)));
    }
  }
};

template <DType Type>
struct FloatDots {
  static constexpr bool kQuantized = false;

  template <int Rows>
  static REPRISE_DEVICE void add(const LinearArgs& args, const RowRun& run, const Strip& strip, float (&sums)[Rows]) {
    constexpr int kDepth = Rows > 1 ? 2 : kOctets;
#pragma unroll 1
    for (int first = strip.first * kOctets; first < strip.end * kOctets; first += kDepth) {
      StoredOctet stored[kDepth];
#pragma unroll
      for (int i = 0; i < kDepth; ++i) stored[i] = loadOctet(Type, strip.panel, first + i, strip.channel);
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        const Octet weights = unpack(Type, stored[i]);
#pragma unroll
        for (int row = 0; row < Rows; ++row) {
          if (Rows > 1 && row >= run.count) break;
          const float* x = args.prepared.floats[run.first + row] + (first + i) * kOctetColumns;
          sums[row] =
              addProducts(addProducts(sums[row], weights.low, load<float4>(x)), weights.high, load<float4>(x + 4));
        }
      }
    }
  }
};

template <int Rows>
struct SegmentSums {
  float sums[2][Rows][kLinearThreads + kPanelChannels];  // the map's and the gate's; padded so that rows share no bank
};

// The row's norm takes a few trips to memory, in which the first weights can be on their way too.
REPRISE_DEVICE void prepareVector(const LinearArgs& args, const RowRun& run, size_t panelBytes) {
  constexpr int kLineBytes = 128;
  int panel = blockId().y;
  const std::byte* weights = weightsOf(projectionOf(args, Product::kVector, panel).map, run);
  for (size_t offset = threadId() * kLineBytes; offset < panelBytes; offset += kLinearThreads * kLineBytes) {
    prefetchToL2(weights + panel * panelBytes + offset);
  }
  auto& input = shared<VectorInput>();
  prepareRow(args.raw, run.first, {{}, input.codes, input.scales}, 0);
  __syncthreads();
}

template <class Dots, Product Kind>
__global__ void __launch_bounds__(kLinearThreads, 3) multiplyVectors(const __grid_constant__ LinearArgs args) {
  constexpr int kRows = rowsPerBlock(Kind);
  const RowRun run = runOf(args, Kind);
  if (run.count <= 0) return;
  const int slices = slicesOf(args.raw.columns);
  const size_t panelBytes = args.format.panelBytes(slices);
  if constexpr (Kind == Product::kVector && Dots::kQuantized) prepareVector(args, run, panelBytes);

  const int channel = threadId() % kPanelChannels;
  const int first = threadId() / kPanelChannels * slicesPerSegment(slices);
  const int end = min(first + slicesPerSegment(slices), slices);
  auto& segments = shared<SegmentSums<kRows>>().sums;
  for (int task = blockId().y; task < args.tasks; task += static_cast<int>(gridDim.y)) {
    int panel = task;
    const ProjectionArgs& projection = projectionOf(args, Kind, panel);
    const bool gated = projection.gate.exists();
#pragma unroll 1
    for (int side = 0; side < (gated ? 2 : 1); ++side) {
      const std::byte* weights = weightsOf(side == 0 ? projection.map : projection.gate, run);
      float sums[kRows] = {};
      Dots::add(args, run, {weights + panel * panelBytes, slices, first, end, channel}, sums);
#pragma unroll
      for (int row = 0; row < kRows; ++row) segments[side][row][threadId()] = sums[row];
    }
    __syncthreads();
    if (const int row = threadId() / kPanelChannels; row < run.count) {
      float product = 0;
      float gateProduct = 0;
#pragma unroll
      for (int segment = 0; segment < kSegments; ++segment) {
        product += segments[0][row][segment * kPanelChannels + channel];
        if (gated) gateProduct += segments[1][row][segment * kPanelChannels + channel];
      }
      finish(args, projection, run.first + row, panel * kPanelChannels + channel, product, gateProduct);
    }
    if (task + static_cast<int>(gridDim.y) < args.tasks) __syncthreads();
  }
}

}  // namespace
}  // namespace reprise::cuda
