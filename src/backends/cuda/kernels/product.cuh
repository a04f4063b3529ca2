#pragma once

#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/linear_input.cuh"

// What the vector and tile kernels share: their work, the arithmetic of a slice, and all that follows the product.
namespace reprise::cuda {
namespace {

// The common types have kernels of their own, in which the format is a constant. The others share theirs.
constexpr DType kAnyQuantized = DType::kF32;

template <DType Type>
constexpr Format kFormatOf = formatOf(Type);

template <DType Type>
REPRISE_DEVICE decltype(auto) formatFor(const LinearArgs& args) {
  if constexpr (Type == kAnyQuantized) {
    return (args.format);
  } else {
    constexpr Format kConstant = kFormatOf<Type>;
    return Format(kConstant);
  }
}

// An integer sum that starts from these bits is the float 1.5 * 2^23 + sum, which spares the slow conversion.
constexpr int kBiasBits = 0x4B400000;
constexpr float kBias = 0x1.8p23F;

// A weight's scale has at most 19 bits, so kBias times it is exact and the inner sum is rounded once.
REPRISE_DEVICE float addGroup(float sum, int biasedDot, float weightScale, float inputScale) {
  return fmaf(fmaf(__int_as_float(biasedDot), weightScale, -kBias * weightScale), inputScale, sum);
}

REPRISE_DEVICE int codeSumOf(const InputScale& input, bool halved, int half) {
  return halved ? input.sums[half] : input.sums[0] + input.sums[1];
}

// What a group's min is multiplied by.
REPRISE_DEVICE float negatedSumOf(const InputScale& input, bool halved, int half) {
  return -input.scale * static_cast<float>(codeSumOf(input, halved, half));
}

REPRISE_DEVICE InputScale scaleFrom(uint2 words) {
  return {__uint_as_float(words.x), {static_cast<int16_t>(words.y), static_cast<int16_t>(words.y >> 16)}};
}

// Its count is not positive in a spare block.
REPRISE_DEVICE RowRun runOf(const LinearArgs& args, Product product) {
  if (args.runs != nullptr) return args.runs[blockId().x];
  const int first = blockId().x * rowsPerBlock(product);
  return {first, min(rowsPerBlock(product), *args.rows.count - first), 0};
}

// Makes `task` count within the projection.
REPRISE_DEVICE const ProjectionArgs& projectionOf(const LinearArgs& args, Product product, int& task) {
  int index = 0;
  for (; task >= tasksOf(args.projections[index], product); ++index) task -= tasksOf(args.projections[index], product);
  return args.projections[index];
}

REPRISE_DEVICE const std::byte* weightsOf(const AffineArgs& affine, const RowRun& run) {
  return affine.experts == nullptr ? affine.weights : affine.experts[run.expert];
}

REPRISE_DEVICE float adaptAndBias(const LinearArgs& args, const AffineArgs& affine, int row, int channel, float y) {
  if (const Factors* all = factorsOf(args.adaptation, args.rows, row)) {
    const Factors factors = all[affine.matrix];
    const float* reduced = args.adaptation.reduced[row] + affine.matrix * args.adaptation.maxRank;
    float added = 0;
#pragma unroll 4
    for (int rank = 0; rank < factors.rank; ++rank) {
      added = fmaf(load<float>(factors.up + rank * factors.channels + channel), load<float>(reduced + rank), added);
    }
    y += added;
  }
  return affine.bias == nullptr ? y : y + load<float>(affine.bias + channel);
}

// `index` counts the channels within the projection's piece.
REPRISE_DEVICE void finish(const LinearArgs& args, const ProjectionArgs& projection, int row, int index, float product,
                           float gateProduct) {
  if (index >= projection.channels) return;
  const int channel = projection.firstChannel + index;
  float inner = adaptAndBias(args, projection.map, row, channel, product);
  float factor = 1;
  if (projection.gate.exists() || projection.gateValues.data != nullptr) {
    factor = inner;
    inner = projection.gate.exists() ? adaptAndBias(args, projection.gate, row, channel, gateProduct)
                                     : load<float>(projection.gateValues[row] + channel);
  }
  float y = activate(projection.activation, inner) * factor;
  if (projection.residual.data != nullptr) y += load<float>(projection.residual[row] + channel);
  projection.out[row][channel] = y;
}

}  // namespace
}  // namespace reprise::cuda
