#include "device/sizing.h"

namespace reprise {

Precision precisionOf(WeightPrecision weights) {
  if (weights == WeightPrecision::kStored) return Precision::kStored;
  return weights == WeightPrecision::kQ4 ? Precision::kQ4 : Precision::kQ8;
}

uint64_t bytesOf(const Program& program, const Backend& backend, const StepLimits& limits) {
  const MemoryNeed need = backend.measure(program, limits);
  uint64_t bytes = need.weights + need.work;
  for (size_t pool = 0; pool < need.perBlock.size(); ++pool) {
    bytes += need.perBlock[pool] * limits.blocksOf(pool);
  }
  for (const int width : program.inputWidths) bytes += sizeof(float) * width * limits.maxRows;
  return bytes;
}

}  // namespace reprise
