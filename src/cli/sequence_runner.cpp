#include "cli/sequence_runner.h"

#include <algorithm>
#include <limits>

#include "base/numbers.h"
#include "cli/loading.h"

namespace reprise::cli {
namespace {

MemoryPlan planShapes(const OpenedModel& model, const Backend& backend, RuntimeConfig config,
                      std::span<const SequenceRunner::Shape> shapes, Outputs outputs, const SequenceRunner* beside) {
  MemoryState memory = currentMemory();
  if (beside) memory.resident = std::max(memory.resident, beside->plan().total());
  for (const auto& shape : shapes) {
    config.context = std::max(config.context, shape.length);
    config.maxBatch = std::max(config.maxBatch, shape.sequences);
  }
  config.pageSize = planMemory(model, backend, config, outputs, memory).limits.pageSize;
  int64_t pages = std::max(config.cachePages, ceilDiv(config.context, config.pageSize));
  for (const auto& shape : shapes) {
    pages = std::max(pages, int64_t{shape.sequences} * ceilDiv(shape.length, config.pageSize));
  }
  config.cachePages = static_cast<int>(std::min<int64_t>(pages, std::numeric_limits<int>::max()));
  return planMemory(model, backend, config, outputs, memory);
}

}  // namespace

SequenceRunner::SequenceRunner(const OpenedModel& model, const RuntimeConfig& config, std::span<const Shape> shapes,
                               Outputs outputs, const SequenceRunner* beside)
    : backend_(makeBackend(config)),
      plan_(planShapes(model, *backend_, config, shapes, outputs, beside)),
      executable_(loadExecutable(model, *backend_, config, plan_)),
      inputs_(plan_.limits) {
  for (int page = 0; page < plan_.limits.pages; ++page) pages_.push_back(PageId{page});
}

void SequenceRunner::arrange(Shape shape) { pagesPerSequence_ = ceilDiv(shape.length, plan_.limits.pageSize); }

void SequenceRunner::add(int sequence, std::span<const int32_t> tokens, int firstPosition, int outputs) {
  inputs_.add(tokens, firstPosition, std::span(pages_).subspan(sequence * pagesPerSequence_), outputs);
}

Logits SequenceRunner::step(std::span<double> opSeconds) {
  const Logits logits = executable_->step(inputs_, opSeconds);
  inputs_.clear();
  return logits;
}

}  // namespace reprise::cli
