#include "base/error.h"
#include "device/gpu.h"

namespace reprise::gpu {
namespace {

[[noreturn]] void refuse() {
  fail(ErrorKind::kUnsupported, "this build has no CUDA back end. Build it where nvcc is found, or use --device cpu.");
}

}  // namespace

int count() { refuse(); }
std::unique_ptr<Backend> open(int /*device*/, bool /*graphs*/) { refuse(); }
Ranks join(int /*count*/, size_t /*floats*/) { refuse(); }
double measureBandwidth(int /*device*/) { refuse(); }
double measureCublas(std::span<const MatrixProduct> /*products*/) { refuse(); }

}  // namespace reprise::gpu
