#include "program/step.h"

#include <algorithm>

#include "base/error.h"
#include "base/numbers.h"
#include "program/program.h"

namespace reprise {

StepInputs::StepInputs(const Program& program, const StepLimits& limits)
    : limits_(limits),
      groups_(program.pageGroups),
      recurrent_(!program.recurrent.empty()),
      endOfAdapters_(static_cast<AdapterId>(program.adapters.size())),
      pages_(groups_.size()) {
  if (limits.pages.size() != groups_.size()) fail(ErrorKind::kInternal, "each page group needs a count of pages.");
  tokens_.reserve(limits.maxRows);
  positions_.reserve(limits.maxRows);
  pageTableStarts_.reserve(limits.maxRows);
  snapshots_.reserve(limits.maxRows);
  adapters_.reserve(limits.maxRows);
  outputRows_.reserve(limits.maxOutputs);
  sequences_.reserve(limits.maxSequences);
  for (std::vector<PageId>& tables : pages_) {
    tables.reserve(static_cast<size_t>(limits.maxSequences) * ceilDiv(limits.context, limits.pageSize));
  }
  for (const size_t width : program.inputWidths)
    inputs_.emplace_back(Input{width, {}}).rows.reserve(width * limits.maxRows);
}

void StepInputs::clear() {
  tokens_.clear();
  positions_.clear();
  pageTableStarts_.clear();
  snapshots_.clear();
  adapters_.clear();
  outputRows_.clear();
  sequences_.clear();
  for (std::vector<PageId>& tables : pages_) tables.clear();
  for (Input& input : inputs_) input.rows.clear();
}

bool StepInputs::holdsSlot(SlotId slot) const { return slot >= SlotId{0} && slot < static_cast<SlotId>(limits_.slots); }

bool StepInputs::holdsPages(size_t group, std::span<const PageId> table, int firstPosition, int end) const {
  const auto holds = [&](int from, int to) {
    return std::all_of(
        table.begin() + from / limits_.pageSize, table.begin() + ceilDiv(to, limits_.pageSize),
        [&](PageId page) { return page >= PageId{0} && page < static_cast<PageId>(limits_.pages[group]); });
  };
  const Reach& reach = groups_[group];
  return ceilDiv(end, limits_.pageSize) <= std::ssize(table) && holds(0, reach.sinksOutsideWindow(end - 1)) &&
         holds(reach.firstInWindow(firstPosition), end);
}

void StepInputs::add(std::span<const int32_t> tokens, int firstPosition, const SequenceState& state, int outputs) {
  const int count = static_cast<int>(tokens.size());
  const int end = firstPosition + count;
  bool fits = count > 0 && rows() + count <= limits_.maxRows && end <= limits_.context && outputs <= count &&
              std::ssize(outputRows_) + outputs <= limits_.maxOutputs &&
              std::ssize(sequences_) < limits_.maxSequences && state.pageTables.size() == groups_.size() &&
              (!recurrent_ || holdsSlot(state.slot)) && state.adapter >= kNoAdapter && state.adapter < endOfAdapters_;
  for (size_t group = 0; group < groups_.size(); ++group) {
    fits = fits && holdsPages(group, state.pageTables[group], firstPosition, end);
  }
  if (!fits)
    fail(ErrorKind::kInternal, "{} tokens at position {} exceed the step's limits or state.", count, firstPosition);

  sequences_.push_back({rows(), count, state.slot});
  for (int i = 0; i < count; ++i) {
    if (i >= count - outputs) outputRows_.push_back(rows());
    tokens_.push_back(tokens[i]);
    positions_.push_back(firstPosition + i);
    pageTableStarts_.push_back(pages_.empty() ? 0 : static_cast<int32_t>(pages_.front().size()));
    snapshots_.push_back(kNoSlot);
    adapters_.push_back(state.adapter);
  }
  for (size_t group = 0; group < groups_.size(); ++group) {
    const auto table = state.pageTables[group].first(ceilDiv(end, limits_.pageSize));
    pages_[group].insert(pages_[group].end(), table.begin(), table.end());
  }
  for (Input& input : inputs_) input.rows.resize(input.width * rows());
}

std::span<float> StepInputs::input(InputId id, int row) {
  const auto index = static_cast<size_t>(id);
  if (index >= inputs_.size() || row < 0 || row >= rows()) {
    fail(ErrorKind::kInternal, "this step has no row {} of input {}.", row, index);
  }
  return std::span(inputs_[index].rows).subspan(row * inputs_[index].width, inputs_[index].width);
}

std::span<const float> StepInputs::input(InputId id, int row) const {
  const Input& input = inputs_[static_cast<size_t>(id)];
  return std::span(input.rows).subspan(row * input.width, input.width);
}

void StepInputs::snapshot(int length, SlotId slot) {
  const int row = sequences_.empty() ? -1 : rows() - 1 - (positions_.back() + 1 - length);
  if (row < 0 || row < sequences_.back().firstRow || row >= rows() || !holdsSlot(slot) ||
      slot == sequences_.back().slot || snapshots_[row] != kNoSlot) {
    fail(ErrorKind::kInternal, "this step cannot take a snapshot at {} tokens.", length);
  }
  snapshots_[row] = slot;
}

}  // namespace reprise
