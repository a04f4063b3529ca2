#pragma once

#include <cstddef>

#include "backends/cuda/launch.h"

namespace reprise::cuda {

inline constexpr int kSumRanksThreads = 256;
inline constexpr int kSumRanksVector = 4;  // floats for each thread

// out = terms[0] + terms[1] + ..., from left to right. Each term is `floats` long, a multiple of the vector.
struct SumRanksArgs {
  const float* terms;
  int ranks;
  size_t floats;
  float* out;
};

Kernel<SumRanksArgs> sumRanksKernel();

}  // namespace reprise::cuda
