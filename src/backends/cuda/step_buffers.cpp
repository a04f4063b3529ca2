#include "backends/cuda/step_buffers.h"

#include <algorithm>

namespace reprise::cuda {

StepBuffers::StepBuffers(const Program& program, const StepLimits& limits, Placer& placer)
    : groups_(program.pageGroups),
      maxSequences_(limits.maxSequences),
      pageSize_(limits.pageSize),
      rows_(roundUp(sizeof(StepCounts), alignof(StepRow))),
      sequences_(rows_ + sizeof(StepRow) * limits.maxRows),
      outputRows_(sequences_ + sizeof(StepSequence) * limits.maxSequences),
      tableStarts_(outputRows_ + sizeof(int) * limits.maxOutputs),
      pages_(roundUp(startsOf(static_cast<int>(groups_.size())), sizeof(std::byte*))) {
  size_t pagesEach = 0;
  for (const Reach& reach : groups_) pagesEach += reach.lastSeen(limits.context - 1) / pageSize_ + 1;
  block_ = placer.staged(pages_ + sizeof(std::byte*) * pagesEach * maxSequences_);
  const auto stage = [&](int width) {
    return StagedRows{placer.staged(sizeof(float) * width * limits.maxRows), width};
  };
  for (const int width : program.inputWidths) inputs_.push_back(stage(width));
  features_ = stage(program.featureWidth);
}

StepView StepBuffers::view() const {
  return {onDevice<StepCounts>(0), onDevice<StepRow>(rows_), onDevice<StepSequence>(sequences_)};
}

RowSet StepBuffers::rowsOf(Rows kind) const {
  if (kind == Rows::kTokens) return {onDevice<int>(offsetof(StepCounts, rows))};
  return {onDevice<int>(offsetof(StepCounts, outputs)), onDevice<int>(outputRows_)};
}

void StepBuffers::StagedRows::put(int row, const float* values) const {
  std::copy_n(values, width, reinterpret_cast<float*>(memory.host) + static_cast<size_t>(row) * width);
}

void StepBuffers::StagedRows::upload(Stream& stream, int rows) const {
  if (rows > 0) stream.upload(memory.device, memory.host, sizeof(float) * rows * width);
}

int StepBuffers::writePageTables(const StepInputs& inputs, std::span<const DevicePool> pools) const {
  int count = 0;
  for (int group = 0; group < std::ssize(groups_); ++group) {
    int* start = onHost<int>(startsOf(group));
    for (const StepInputs::Sequence& sequence : inputs.sequences()) {
      *start++ = count;
      const int last = groups_[group].lastSeen(inputs.positions()[sequence.firstRow + sequence.rowCount - 1]);
      for (const PageId page : std::span(inputs.pagesOfRow(sequence.firstRow, group), last / pageSize_ + 1)) {
        onHost<std::byte*>(pages_)[count++] = page == kNoPage ? nullptr : pools[group][static_cast<int32_t>(page)];
      }
    }
  }
  return count;
}

void StepBuffers::upload(Stream& stream, const StepInputs& inputs, std::span<const DevicePool> pools) const {
  const auto addressOf = [&](SlotId slot) {
    return slot == kNoSlot || pools.size() == groups_.size() ? nullptr : pools.back()[static_cast<int32_t>(slot)];
  };
  int sequences = 0;
  int features = 0;
  for (const auto& [firstRow, rowCount, slot] : inputs.sequences()) {
    for (int row = firstRow; row < firstRow + rowCount; ++row) {
      StepRow& to = onHost<StepRow>(rows_)[row];
      to = {.token = inputs.tokens()[row],
            .position = inputs.positions()[row],
            .sequence = sequences,
            .adapter = static_cast<int>(inputs.adapterOfRow(row)),
            .snapshot = addressOf(inputs.snapshotAfter(row))};
      std::ranges::copy(inputs.rotaryPositions()[row], to.rotary);
      if (const float* given = inputs.featuresOfRow(row)) {
        to.features = features++;
        features_.put(to.features, given);
      }
    }
    onHost<StepSequence>(sequences_)[sequences++] = {firstRow, rowCount, addressOf(slot)};
  }
  *onHost<StepCounts>(0) = {inputs.rows(), inputs.rowsOf(Rows::kOutputs), sequences};
  std::ranges::copy(inputs.outputRows(), onHost<int>(outputRows_));
  stream.upload(block_.device, block_.host, pages_ + sizeof(std::byte*) * writePageTables(inputs, pools));

  features_.upload(stream, features);
  for (size_t id = 0; id < inputs_.size(); ++id) {
    for (int row = 0; row < inputs.rows(); ++row)
      inputs_[id].put(row, inputs.input(static_cast<InputId>(id), row).data());
    inputs_[id].upload(stream, inputs.rows());
  }
}

}  // namespace reprise::cuda
