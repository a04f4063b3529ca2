#include <algorithm>

#include "backends/cpu/projection.h"

namespace reprise::cpu {
namespace {

const float* biasOf(const Affine& affine) { return affine.bias.empty() ? nullptr : affine.bias.data(); }

BoundProjection bindProjection(const Worker& worker, const Projection& projection) {
  return {.map = &worker.weights[projection.map.weight],
          .gate = projection.gate ? &worker.weights[projection.gate->weight] : nullptr,
          .activation = projection.activation,
          .out = worker[projection.out],
          .residual = projection.residual ? worker[*projection.residual] : RowsView{},
          .bias = biasOf(projection.map),
          .gateBias = projection.gate ? biasOf(*projection.gate) : nullptr};
}

// Normalises and quantises the input, once for all projections.
ProjectionInput prepareInput(const Worker& worker, const LinearOp& op) {
  const int rows = worker.rowsOf(op.in);
  const int width = worker.widthOf(op.in);
  const bool alone = rows <= kPrivateRows;
  const InputScratch& scratch = alone ? worker.own().input : worker.scratch.input;
  const RowsView floats = op.norm ? RowsView{scratch.floats, static_cast<size_t>(width)} : worker[op.in];
  const ProjectionInput input{floats, scratch.blocks, rows, width};
  const bool quantized = std::ranges::any_of(
      op.projections, [&](const Projection& projection) { return bindProjection(worker, projection).quantized(); });
  const auto prepareRow = [&](int row) {
    if (op.norm) worker.kernels.normalize(*op.norm, worker[op.in][row], floats[row], width);
    if (quantized) input.quantizeRow(worker.kernels, row);
  };
  if (alone) {
    for (int row = 0; row < rows; ++row) prepareRow(row);
  } else {
    worker.forOwnShare(rows, prepareRow);
    worker.pool.barrier();
  }
  return input;
}

}  // namespace

void runTogether(const Worker& worker, const LinearOp& op) {
  if (worker.rowsOf(op.in) == 0) return;
  const ProjectionInput input = prepareInput(worker, op);
  int panels = 0;
  for (const Projection& projection : op.projections) panels += worker.weights[projection.map.weight].panels();

  // The projections' panels are numbered through, so a task may span two of them.
  forPanelTasks(worker, panels, input.rows, [&](Range range) {
    for (const Projection& projection : op.projections) {
      const int count = worker.weights[projection.map.weight].panels();
      project(worker, bindProjection(worker, projection), input,
              {std::max(range.begin, 0), std::min(range.end, count)});
      range = {range.begin - count, range.end - count};
    }
  });
}

}  // namespace reprise::cpu
