#include "models/sound/kernels.h"

#include <fmt/core.h>

#include <vector>

namespace reprise {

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

}  // namespace reprise
