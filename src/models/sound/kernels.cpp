#include "models/sound/kernels.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <numeric>
#include <vector>

namespace reprise {
namespace {

// What brings a row to its length.
float factorOf(std::span<const float> row, const Matrix& lengths, int64_t index) {
  float length = 0;
  lengths.readRow(index, {&length, 1});
  const double squares = std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
  return squares > 0 ? static_cast<float>(length / std::sqrt(squares)) : 0;
}

std::vector<float> factorsOf(const Matrix& directions, const Matrix& lengths) {
  std::vector<float> factors(directions.rows());
  std::vector<float> row(directions.cols());
  for (int64_t index = 0; index < directions.rows(); ++index) {
    directions.readRow(index, row);
    factors[index] = factorOf(row, lengths, index);
  }
  return factors;
}

// The lengths may lie in another shard, on which packed weights then depend too.
std::string describeLengths(const Matrix& lengths) {
  const auto& file = lengths.tensor().file;
  return fmt::format("at the lengths {} {}", lengths.describeView(), file ? file->identity() : "");
}

}  // namespace

Matrix withTapsOutermost(const Matrix& kernel, int taps) {
  if (taps == 1) return kernel;
  const auto reorder = [kernel, taps](int64_t row, std::span<float> values) {
    std::vector<float> stored(kernel.cols());
    kernel.readRow(row, stored);
    const size_t channels = stored.size() / taps;
    for (size_t channel = 0; channel < channels; ++channel) {
      for (int tap = 0; tap < taps; ++tap) values[tap * channels + channel] = stored[channel * taps + tap];
    }
  };
  return kernel.derived(kernel.rows(), kernel.cols(), kernel.type(), fmt::format("by {} taps", taps), reorder);
}

Matrix withRowLengths(const Matrix& directions, const Matrix& lengths) {
  const auto stretch = [directions, lengths](int64_t row, std::span<float> values) {
    directions.readRow(row, values);
    const float factor = factorOf(values, lengths, row);
    for (float& value : values) value *= factor;
  };
  return directions.derived(directions.rows(), directions.cols(), DType::kF32, describeLengths(lengths), stretch);
}

Matrix asPlainKernel(const Matrix& kernel, Upsampling shape, const Matrix* lengths) {
  const int64_t inputs = kernel.rows();
  const int64_t outputs = kernel.cols() / shape.taps;
  // Every row needs the factors of all stored rows, so the first to be read finds them for the others.
  std::shared_future<std::vector<float>> factors;
  if (lengths != nullptr) factors = std::async(std::launch::deferred, factorsOf, kernel, *lengths);
  const auto gather = [=, byInput = kernel.transposed()](int64_t row, std::span<float> values) {
    std::ranges::fill(values, 0.0F);
    for (int frame = shape.first(); frame <= shape.last(); ++frame) {
      const int64_t tap = row / outputs + shape.padding - int64_t{frame} * shape.stride;
      if (tap < 0 || tap >= shape.taps) continue;
      const std::span<float> part = values.subspan((frame - shape.first()) * inputs, inputs);
      byInput.readRow(row % outputs * shape.taps + tap, part);
      if (factors.valid()) std::ranges::transform(part, factors.get(), part.begin(), std::multiplies());
    }
  };
  const std::string recipe = fmt::format("transposed by {},{},{} {}", shape.taps, shape.stride, shape.padding,
                                         lengths != nullptr ? describeLengths(*lengths) : "");
  return kernel.derived(outputs * shape.stride, inputs * (shape.last() - shape.first() + 1),
                        lengths != nullptr ? DType::kF32 : kernel.type(), recipe, gather);
}

}  // namespace reprise
