#include "cli/sequence_runner.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/numbers.h"
#include "cli/loading.h"
#include "engine/pool_sizes.h"
#include "program/token_picker.h"

namespace reprise::cli {
namespace {

std::vector<WindowGroup> groupsOf(const Program& program, int pageSize) {
  std::vector<WindowGroup> groups;
  groups.reserve(program.pageGroups.size());
  for (const Reach& reach : program.pageGroups) groups.push_back(windowGroupOf(reach, pageSize));
  return groups;
}

MemoryPlan planShapes(const OpenedModel& model, const Backend& backend, RuntimeConfig config,
                      std::span<const SequenceRunner::Shape> shapes, Outputs outputs, const SequenceRunner* beside) {
  MemoryState memory = currentMemory();
  if (beside) memory.resident = std::max(memory.resident, beside->plan().total());
  for (const auto& shape : shapes) {
    config.context = std::max(config.context, shape.length);
    config.maxBatch = std::max(config.maxBatch, shape.sequences);
  }
  config.blockReuseConfig.enableReuse = false;
  const int givenPages = std::exchange(config.cachePages, 0);
  MemoryPlan plan = planMemory(model, backend, config, outputs, memory);
  const int pageSize = plan.limits.pageSize;
  const std::vector<WindowGroup> groups = groupsOf(model.program, pageSize);
  for (size_t group = 0; group < groups.size(); ++group) {
    int64_t pages = std::max(givenPages, plan.pools[group].perSequence);
    for (const auto& [sequences, length] : shapes) {
      pages = std::max(pages, int64_t{sequences} * peakPages(groups[group], length, plan.prefillChunk, pageSize));
    }
    plan.limits.pages[group] = static_cast<int>(std::min<int64_t>(pages, std::numeric_limits<int>::max()));
  }
  if (plan.limits.slots > 0) plan.limits.slots = config.maxBatch;
  return plan;
}

}  // namespace

SequenceRunner::SequenceRunner(const OpenedModel& model, const RuntimeConfig& config, std::span<const Shape> shapes,
                               Outputs outputs, const SequenceRunner* beside)
    : backend_(makeBackend(config)),
      plan_(planShapes(model, *backend_, config, shapes, outputs, beside)),
      executable_(loadExecutable(model, *backend_, config, plan_)),
      inputs_(model.program, plan_.limits),
      groups_(groupsOf(model.program, plan_.limits.pageSize)),
      pages_(groups_.size()),
      tables_(groups_.size()) {
  arrange(shapes.front());
}

void SequenceRunner::arrange(Shape shape) {
  const int length = ceilDiv(shape.length, plan_.limits.pageSize);
  tableLength_ = length;
  for (size_t group = 0; group < groups_.size(); ++group) {
    const int owned = peakPages(groups_[group], shape.length, plan_.prefillChunk, plan_.limits.pageSize);
    const int sinks = groups_[group].sinkPages;
    pages_[group].clear();
    for (int sequence = 0; sequence < shape.sequences; ++sequence) {
      // Past its sinks a window goes round its pages, so that each is written again once it is stale.
      for (int page = 0; page < length; ++page) {
        pages_[group].push_back(
            PageId{sequence * owned + (page < owned ? page : sinks + (page - sinks) % (owned - sinks))});
      }
    }
  }
}

void SequenceRunner::repeatState(int sequence, int first, int end) {
  const int pageSize = plan_.limits.pageSize;
  const int filled = std::max(first / pageSize, 1);
  for (int group = 0; group < std::ssize(groups_); ++group) {
    const PageId* table = &pages_[group][sequence * tableLength_];
    for (int page = filled; first < end && page < ceilDiv(end, pageSize); ++page) {
      if (table[page] == table[page % filled]) continue;
      executable_->copyState(group, static_cast<int32_t>(table[page % filled]), static_cast<int32_t>(table[page]));
    }
  }
}

void SequenceRunner::add(int sequence, std::span<const int32_t> tokens, int firstPosition, int outputs) {
  for (size_t group = 0; group < groups_.size(); ++group) {
    tables_[group] = std::span(pages_[group]).subspan(sequence * tableLength_, tableLength_);
  }
  inputs_.add(tokens, firstPosition, {tables_, plan_.limits.slots > 0 ? SlotId{sequence} : kNoSlot}, outputs);
}

void SequenceRunner::runAsEngine() {
  executable_->captureGraphs();
  picker_ = executable_->picker();
}

Logits SequenceRunner::step(std::span<double> opSeconds) {
  for (int output = 0; picker_ != nullptr && output < inputs_.rowsOf(Rows::kOutputs); ++output) {
    picker_->order(output, {});
  }
  const Logits logits = executable_->step(inputs_, opSeconds);
  inputs_.clear();
  return logits;
}

}  // namespace reprise::cli
