#include "pipeline/runners/stage_model.h"

namespace reprise::pipeline {

Precision precisionOf(WeightPrecision weights) {
  if (weights == WeightPrecision::kStored) return Precision::kStored;
  return weights == WeightPrecision::kQ4 ? Precision::kQ4 : Precision::kQ8;
}

uint64_t bytesOf(const Program& program, const Backend& backend, const StepLimits& limits) {
  const MemoryNeed need = backend.measure(program, limits);
  uint64_t bytes = need.weights + need.work;
  for (size_t pool = 0; pool < need.perBlock.size(); ++pool) {
    bytes += need.perBlock[pool] * (pool < limits.pages.size() ? limits.pages[pool] : limits.slots);
  }
  for (const int width : program.inputWidths) bytes += sizeof(float) * width * limits.maxRows;
  return bytes;
}

void StageModel::load(const Backend& backend, const LoadProgress& progress) {
  inputs_ = std::make_unique<StepInputs>(program_, limits_);
  executable_ = backend.bind(program_, limits_, progress);
}

bool StageModel::step(const std::function<bool()>& abandoned) {
  inputs_->abandonWhen(std::cref(abandoned));
  executable_->step(*inputs_);
  inputs_->abandonWhen({});
  return !abandoned();
}

}  // namespace reprise::pipeline
