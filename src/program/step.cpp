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
      featureWidth_(program.featureWidth),
      mergedRows_(program.mergedRows),
      tables_(groups_.size()) {
  if (limits.pages.size() != groups_.size()) fail(ErrorKind::kInternal, "each page group needs a count of pages.");
  tokens_.reserve(limits.maxRows);
  positions_.reserve(limits.maxRows);
  rotaryPositions_.reserve(limits.maxRows);
  features_.reserve(limits.maxRows);
  sequenceOfRow_.reserve(limits.maxRows);
  snapshots_.reserve(limits.maxRows);
  adapters_.reserve(limits.maxRows);
  outputRows_.reserve(limits.maxOutputs);
  sequences_.reserve(limits.maxSequences);
  for (size_t group = 0; group < groups_.size(); ++group) {
    tables_[group].pages.reserve(static_cast<size_t>(limits.maxSequences) * tableSize(group, limits.context));
    tables_[group].starts.reserve(limits.maxSequences);
  }
  for (const size_t width : program.inputWidths)
    inputs_.emplace_back(Input{width, {}}).rows.reserve(width * limits.maxRows);
}

void StepInputs::clear() {
  tokens_.clear();
  positions_.clear();
  rotaryPositions_.clear();
  features_.clear();
  sequenceOfRow_.clear();
  snapshots_.clear();
  adapters_.clear();
  outputRows_.clear();
  sequences_.clear();
  for (PageTables& tables : tables_) {
    tables.pages.clear();
    tables.starts.clear();
  }
  for (Input& input : inputs_) input.rows.clear();
}

int StepInputs::tableSize(size_t group, int end) const {
  return ceilDiv(groups_[group].lastSeen(end - 1) + 1, limits_.pageSize);
}

bool StepInputs::holdsSlot(SlotId slot) const { return slot >= SlotId{0} && slot < static_cast<SlotId>(limits_.slots); }

bool StepInputs::holdsPages(size_t group, std::span<const PageId> table, int firstPosition, int end) const {
  const auto holds = [&](int from, int to) {
    return std::all_of(
        table.begin() + from / limits_.pageSize, table.begin() + ceilDiv(to, limits_.pageSize),
        [&](PageId page) { return page >= PageId{0} && page < static_cast<PageId>(limits_.pages[group]); });
  };
  const Reach& reach = groups_[group];
  return tableSize(group, end) <= std::ssize(table) && holds(0, reach.sinksOutsideWindow(end - 1)) &&
         holds(reach.firstInWindow(firstPosition), reach.lastSeen(end - 1) + 1);
}

// All but the tokens and the outputs.
void StepInputs::addSequence(int count, int firstPosition, const SequenceState& state, int outputs) {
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

  for (int position = firstPosition; position < end; ++position) {
    positions_.push_back(position);
    rotaryPositions_.emplace_back().fill(position + state.rotaryShift);
    features_.push_back(nullptr);
    sequenceOfRow_.push_back(static_cast<int32_t>(sequences_.size()));
    snapshots_.push_back(kNoSlot);
    adapters_.push_back(state.adapter);
  }
  sequences_.push_back({rows(), count, state.slot});
  for (size_t group = 0; group < groups_.size(); ++group) {
    auto& [pages, starts] = tables_[group];
    const auto table = state.pageTables[group].first(tableSize(group, end));
    starts.push_back(static_cast<int32_t>(pages.size()));
    pages.insert(pages.end(), table.begin(), table.end());
  }
  for (Input& input : inputs_) input.rows.resize(input.width * positions_.size());
}

void StepInputs::add(std::span<const int32_t> tokens, int firstPosition, const SequenceState& state, int outputs) {
  addSequence(static_cast<int>(tokens.size()), firstPosition, state, outputs);
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  for (int row = rows() - outputs; row < rows(); ++row) outputRows_.push_back(row);
}

int StepInputs::addRows(int count, const SequenceState& state) {
  if (mergedRows_ > 0 && count % mergedRows_ != 0) {
    fail(ErrorKind::kInternal, "{} rows do not merge in runs of {}.", count, mergedRows_);
  }
  const int first = rows();
  const int outputs = mergedRows_ > 0 ? count / mergedRows_ : 0;
  addSequence(count, 0, state, outputs);
  tokens_.resize(positions_.size());
  for (int output = 1; output <= outputs; ++output) outputRows_.push_back(first + output * mergedRows_ - 1);
  return first;
}

void StepInputs::setRotaryPosition(int row, RotaryPosition position) {
  if (row < 0 || row >= rows()) fail(ErrorKind::kInternal, "this step has no row {}.", row);
  rotaryPositions_[row] = position;
}

void StepInputs::setFeatures(int row, std::span<const float> features) {
  if (row < 0 || row >= rows() || std::ssize(features) != featureWidth_) {
    fail(ErrorKind::kInternal, "this step has no row {} that takes {} features.", row, features.size());
  }
  features_[row] = features.data();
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
