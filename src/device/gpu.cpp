#include "device/gpu.h"

#include "backends/cuda/baselines.h"
#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/nccl_ranks.h"
#include "backends/cuda/runtime.h"
#include "base/error.h"

namespace reprise::gpu {

int count() { return cuda::deviceCount(); }

std::unique_ptr<Backend> open(int device, bool graphs) {
  constexpr int kLeastCapability = 80;
  if (const cuda::DeviceInfo info = cuda::deviceInfo(device); info.capability < kLeastCapability) {
    fail(ErrorKind::kUnsupported, "the {} is sm_{}, and the CUDA back end needs sm_{} or later. Use --device cpu.",
         info.name, info.capability, kLeastCapability);
  }
  return makeCudaBackend({.device = device, .graphs = graphs});
}

Ranks join(int count, size_t floats) { return cuda::joinOverNccl(count, floats); }

double measureBandwidth(int device) { return cuda::measureBandwidth(device); }

double measureCublas(std::span<const MatrixProduct> products) { return cuda::measureCublas(0, products); }

}  // namespace reprise::gpu
