#include "pipeline/runners/stage_model.h"

namespace reprise::pipeline {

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
