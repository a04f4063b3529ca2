#include "pipeline/runners/stage_model.h"

#include "base/numbers.h"

namespace reprise::pipeline {

void StageModel::load(const Backend& backend, const LoadProgress& progress) {
  inputs_ = std::make_unique<StepInputs>(program_, limits_);
  executable_ = backend.bind(program_, limits_, progress);
  zeros_.resize(limits_.maxRows);
  for (int page = 0; !limits_.pages.empty() && page < limits_.pages.front(); ++page) pages_.push_back(PageId{page});
}

int StageModel::add(int stream, std::span<const int32_t> tokens, int firstPosition, int outputs) {
  const size_t own = pages_.empty() ? 0 : ceilDiv(limits_.context, limits_.pageSize);
  const std::span<const PageId> table = std::span(pages_).subspan(stream * own, own);
  const int first = inputs_->rows();
  inputs_->add(tokens, firstPosition, {.pageTables = {&table, limits_.pages.size()}}, outputs);
  return first;
}

bool StageModel::step(const std::function<bool()>& abandoned) {
  inputs_->abandonWhen(std::cref(abandoned));
  step();
  inputs_->abandonWhen({});
  return !abandoned();
}

}  // namespace reprise::pipeline
