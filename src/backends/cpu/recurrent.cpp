#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cpu/worker.h"

// Threads split the channels or the heads, never the tokens, and each keeps its own part of the state and snapshots.
namespace reprise::cpu {
namespace {

void convolveSequence(const Worker& worker, const ConvOp& op, const StepInputs::Sequence& sequence, Range channels) {
  const int count = channels.end - channels.begin;
  const int kept = op.taps - 1;
  const auto historyIn = [&](SlotId slot) {
    return RowsView{worker.states.find(op.state, slot),
                    static_cast<size_t>(States::paddedColumns(worker.program[op.state]))};
  };
  const RowsView history = historyIn(sequence.slot);
  // Rows before the sequence's first are in its state.
  const auto input = [&](int row) {
    return row < sequence.firstRow ? history[row - sequence.firstRow + kept] : worker[op.in][row];
  };
  const auto save = [&](int lastRow, RowsView to) {
    for (int i = 0; i < kept; ++i)
      std::copy_n(input(lastRow + 1 - kept + i) + channels.begin, count, to[i] + channels.begin);
  };

  if (worker.inputs.positions()[sequence.firstRow] == 0) {
    for (int i = 0; i < kept; ++i) std::fill_n(history[i] + channels.begin, count, 0.0F);
  }
  const int end = sequence.firstRow + sequence.rowCount;
  std::array<const float*, ConvOp::kMaxTaps> inputs{};
  for (int row = sequence.firstRow; row < end; ++row) {
    for (int tap = 0; tap < op.taps; ++tap) inputs[tap] = input(row - kept + tap);
    worker.kernels.convolve({&op, inputs.data(), worker[op.out][row], worker.widthOf(op.in), channels.begin, count});
    if (const SlotId slot = worker.inputs.snapshotAfter(row); slot != kNoSlot) save(row, historyIn(slot));
  }
  save(end - 1, history);
}

// Past 20, exp would soon overflow, and softplus(x) is x to fp32's precision.
float softplus(float x) { return x > 20 ? x : std::log1p(std::exp(x)); }

void scanStrip(const Worker& worker, const ScanOp& op, const StepInputs::Sequence& sequence, int head, int column) {
  const Scan& scan = op.scan;
  const RecurrentState& state = worker.program[op.state];
  const int columns = std::min(kStripColumns, state.columns - column);
  const size_t offset = (static_cast<size_t>(head) * States::paddedColumns(state) + column) * state.rows;
  const size_t size = static_cast<size_t>(roundUp(columns, 16)) * state.rows;
  float* strip = worker.states.find(op.state, sequence.slot) + offset;
  const int keyChannel = scan.keyHeadOf(head) * state.rows;
  const int channel = head * state.columns + column;

  if (worker.inputs.positions()[sequence.firstRow] == 0) std::fill_n(strip, size, 0.0F);
  for (int row = sequence.firstRow; row < sequence.firstRow + sequence.rowCount; ++row) {
    const float step =
        std::clamp(softplus(worker[op.steps][row][head] + scan.stepBias[head]), scan.minStep, scan.maxStep);
    worker.kernels.scan({.strip = strip,
                         .keyDim = state.rows,
                         .columns = columns,
                         .query = worker[op.queries][row] + keyChannel,
                         .key = worker[op.keys][row] + keyChannel,
                         .value = worker[op.values][row] + channel,
                         .decay = std::exp(step * scan.rates[head]),
                         .strength = op.betas ? 1 / (1 + std::exp(-worker[*op.betas][row][head])) : step,
                         .deltaRule = op.betas.has_value(),
                         .skip = scan.skip.empty() ? 0 : scan.skip[head],
                         .out = worker[op.out][row] + channel});
    if (const SlotId slot = worker.inputs.snapshotAfter(row); slot != kNoSlot) {
      std::copy_n(strip, size, worker.states.find(op.state, slot) + offset);
    }
  }
}

}  // namespace

void runTogether(const Worker& worker, const ConvOp& op) {
  const int width = worker.widthOf(op.in);
  const Range lines = partOf(ceilDiv(width, 16), worker.thread, worker.pool.size());
  if (lines.begin == lines.end) return;
  for (const StepInputs::Sequence& sequence : worker.inputs.sequences()) {
    convolveSequence(worker, op, sequence, {lines.begin * 16, std::min(lines.end * 16, width)});
  }
}

void runTogether(const Worker& worker, const ScanOp& op) {
  const int strips = ceilDiv(worker.program[op.state].columns, kStripColumns);
  // Neighbouring strips stay with one thread, so that their state streams from memory in one run.
  worker.forRuns(op.scan.heads() * strips, [&](Range run) {
    for (const StepInputs::Sequence& sequence : worker.inputs.sequences()) {
      for (int index = run.begin; index < run.end; ++index) {
        scanStrip(worker, op, sequence, index / strips, index % strips * kStripColumns);
      }
    }
  });
}

}  // namespace reprise::cpu
