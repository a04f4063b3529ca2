#pragma once

#include "backends/cuda/kernels/linear.h"
#include "backends/cuda/kernels/weights.cuh"

// What happens to a row before a product. The bits are the same in whichever kernel it happens.
namespace reprise::cuda {
namespace {

constexpr int kLinearWarps = kLinearThreads / kWarp;

// A warp takes 128 columns at a time, and all its lanes go round together.
template <class Body>
REPRISE_DEVICE void forEachQuad(int columns, Body body) {
#pragma unroll 2
  for (int first = 4 * kWarp * warpId(); first < columns; first += 4 * kLinearThreads) body(first + 4 * laneId());
}

REPRISE_DEVICE float4 loadQuad(const float* row, int column, int columns) {
  return column < columns ? load<float4>(row + column) : float4{};
}

REPRISE_DEVICE float4 zeroBeyond(float4 x, int column, int columns) {
  const int left = columns - column;
  return {left > 0 ? x.x : 0, left > 1 ? x.y : 0, left > 2 ? x.z : 0, left > 3 ? x.w : 0};
}

struct WarpSums {
  float sums[2][kLinearWarps];  // a set for each moment, so that one barrier will do for each
};

// The mean over a row of (x - centre) to the power `Moment`.
template <int Moment>
REPRISE_DEVICE float momentOf(const float* row, int columns, float centre) {
  float sum = 0;
  forEachQuad(columns, [&](int column) {
    const float4 x = loadQuad(row, column, columns);
    const float4 d = zeroBeyond({x.x - centre, x.y - centre, x.z - centre, x.w - centre}, column, columns);
    sum = addProducts(sum, d, Moment == 1 ? float4{1, 1, 1, 1} : d);
  });
  if (4 * kWarp * warpId() < columns) sum = sumOfLanes<kWarp>(sum);
  float* sums = shared<WarpSums>().sums[Moment - 1];
  if (laneId() == 0) sums[warpId()] = sum;
  __syncthreads();
  float total = 0;
#pragma unroll
  for (int warp = 0; warp < kLinearWarps; ++warp) total += sums[warp];
  return total / static_cast<float>(columns);
}

// Eight neighbouring lanes hold a slice.
REPRISE_DEVICE void quantizeQuad(float4 x, int column, int columns, InputCodes* codes, InputScale* scales) {
  const int own = max(max(magnitudeBits(x.x), magnitudeBits(x.y)), max(magnitudeBits(x.z), magnitudeBits(x.w)));
  const float magnitude = __int_as_float(maxOfLanes<kQuads>(own));
  const float inverse = magnitude > 1e-30F ? 127 / magnitude : 0;
  const auto code = [&](float value) { return static_cast<uint32_t>(__float2int_rn(value * inverse)) & 0xFF; };
  const uint32_t word = code(x.x) | code(x.y) << 8 | code(x.z) << 16 | code(x.w) << 24;
  const int sum = sumOfLanes<kQuads / 2>(__dp4a(static_cast<int>(word), static_cast<int>(kEachByte), 0));
  const int slice = column / kSliceColumns;
  const int quad = laneId() % kQuads;
  if (slice >= slicesOf(columns)) return;
  codes[slice].words[quad % 4 * 2 + quad / 4] = word;
  if (quad % 4 == 0) scales[slice].sums[quad / 4] = static_cast<int16_t>(sum);
  if (quad == 0) scales[slice].scale = magnitude / 127;
}

// The whole block writes one row, as row `to` of `out`.
REPRISE_DEVICE void prepareRow(const RawInput& in, int row, const PreparedInput& out, int to) {
  const float* values = in.rows[in.sources == nullptr ? row : in.sources[row]];
  const NormTerms& norm = in.norm;
  const int columns = in.columns;
  const int slices = slicesOf(columns);
  const float mean = norm.centred ? momentOf<1>(values, columns, 0) : 0;
  const float scale = norm.gain == nullptr ? 1 : 1 / sqrtf(momentOf<2>(values, columns, mean) + norm.epsilon);
  forEachQuad(columns, [&](int column) {
    float4 x = loadQuad(values, column, columns);
    if (norm.gain != nullptr) {
      const float4 gain = loadQuad(norm.gain, column, columns);
      const float4 bias = loadQuad(norm.bias, column, norm.bias == nullptr ? 0 : columns);
      x = {fmaf((x.x - mean) * scale, gain.x, bias.x), fmaf((x.y - mean) * scale, gain.y, bias.y),
           fmaf((x.z - mean) * scale, gain.z, bias.z), fmaf((x.w - mean) * scale, gain.w, bias.w)};
    }
    x = zeroBeyond(x, column, columns);
    if (column < min(out.floats.stride, slices * kSliceColumns))
      *reinterpret_cast<float4*>(out.floats[to] + column) = x;
    if (out.codes != nullptr) quantizeQuad(x, column, columns, out.codes + to * slices, out.scales + to * slices);
  });
}

__global__ void __launch_bounds__(kLinearThreads) prepareRows(const __grid_constant__ PrepareArgs args) {
  if (blockId().x < *args.count) prepareRow(args.in, blockId().x, args.out, blockId().x);
}

// Null where the token's adapter leaves the op alone.
REPRISE_DEVICE const Factors* factorsOf(const Adaptation& adaptation, const RowSet& rows, int row) {
  if (adaptation.factors == nullptr) return nullptr;
  const int adapter = adaptation.tokens[rows.tokenOf(row)].adapter;
  return adapter < 0 ? nullptr : adaptation.factors + adapter * adaptation.matrices;
}

__global__ void __launch_bounds__(kRowThreads) reduceRows(const __grid_constant__ ReduceArgs args) {
  const auto [row, group, matrix] = blockId();
  const int rank = group * (kRowThreads / kWarp) + warpId();
  if (row >= *args.rows.count) return;
  const Factors* factors = factorsOf(args.adaptation, args.rows, row);
  if (factors == nullptr || rank >= factors[matrix].rank) return;
  const int columns = args.slices * kSliceColumns;
  const float* down = factors[matrix].down + rank * columns;
  float sum = 0;
#pragma unroll 8
  for (int column = 4 * laneId(); column < columns; column += 4 * kWarp) {
    sum = addProducts(sum, load<float4>(down + column), load<float4>(args.in[row] + column));
  }
  sum = sumOfLanes<kWarp>(sum);
  if (laneId() == 0) args.adaptation.reduced[row][matrix * args.adaptation.maxRank + rank] = sum;
}

}  // namespace
}  // namespace reprise::cuda
