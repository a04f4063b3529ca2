#pragma once

#include "backends/cuda/kernels/sum_ranks.h"
#include "backends/cuda/runtime.h"

namespace reprise::testing {

// A number on a device that kernels add to, so that a test sees which of them have run.
class Tally {
 public:
  Tally() {
    stream.zero(numbers_.data(), numbers_.size());
    setUnit(1);
  }

  void setUnit(float unit) { stream.upload(numbers_.as<float>() + kFloats, &unit, sizeof unit); }

  // A kernel for each unit.
  void add(int units) {
    for (int i = 0; i < units; ++i) {
      stream.launch(cuda::sumRanksKernel(), {}, cuda::kSumRanksThreads,
                    cuda::SumRanksArgs{numbers_.as<float>(), 2, kFloats, numbers_.as<float>()});
    }
  }

  float total() {
    float total = -1;
    stream.download(&total, numbers_.data(), sizeof total);
    stream.synchronize();
    return total;
  }

  cuda::Stream stream{0};

 private:
  static constexpr size_t kFloats = cuda::kSumRanksVector;
  cuda::DeviceBuffer numbers_{0, 2 * kFloats * sizeof(float)};
};

}  // namespace reprise::testing
