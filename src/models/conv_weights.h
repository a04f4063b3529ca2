#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "models/weights.h"

namespace reprise {

// A convolution of each channel on its own. PyTorch gives its weights an axis for the one input, which a GGUF drops.
inline ConvWeights readConv(const Weights& conv, int channels, int taps, bool biasInConfig) {
  std::vector<int64_t> shape = {channels, 1, taps};
  if (conv.inGguf()) shape = {channels, taps};
  return {conv.values(".weight", shape), conv.bias(channels, biasInConfig)};
}

// A kernel as a matrix, with a row for each index of its first axis. `shape` is the stored one.
inline Matrix kernelMatrix(const Weights& conv, std::string_view suffix, const std::vector<int64_t>& shape) {
  const Matrix stored = conv.matrix(suffix, shape, WeightRole::kExact);
  Tensor flat = stored.tensor();
  flat.shape = {shape.front(), stored.rows() / shape.front() * stored.cols()};
  return Matrix(std::move(flat));
}

}  // namespace reprise
