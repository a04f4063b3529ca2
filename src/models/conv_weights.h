#pragma once

#include <vector>

#include "models/weights.h"

namespace reprise {

// A convolution of each channel on its own. PyTorch gives its weights an axis for the one input, which a GGUF drops.
inline ConvWeights readConv(const Weights& conv, int channels, int taps, bool biasInConfig) {
  std::vector<int64_t> shape = {channels, 1, taps};
  if (conv.inGguf()) shape = {channels, taps};
  return {conv.values(".weight", shape), conv.bias(channels, biasInConfig)};
}

}  // namespace reprise
