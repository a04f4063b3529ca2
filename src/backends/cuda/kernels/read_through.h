#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cuda/launch.h"

namespace reprise::cuda {

inline constexpr int kReadThroughThreads = 256;
inline constexpr size_t kReadThroughBlockBytes = size_t{64} << 10;

// Reads memory and does next to nothing with it, to measure bandwidth.
struct ReadThroughArgs {
  const void* bytes;
  uint32_t* sink;
};

Kernel<ReadThroughArgs> readThroughKernel();

}  // namespace reprise::cuda
