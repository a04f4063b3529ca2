#include "backends/cpu/linear.h"

#include <algorithm>
#include <array>

namespace reprise::cpu {

BoundLinear::BoundLinear(const LinearOp& op, const PackedWeights& weights, const LinearUpdates& updates,
                         const Arena& arena)
    : op_(&op), downs_(updates.downs) {
  const auto bind = [&](const Affine& affine) {
    const auto ups = updates.ups.find(affine.weight);
    return BoundAffine{&weights[affine.weight], affine.bias.empty() ? nullptr : affine.bias.data(),
                       ups == updates.ups.end() ? nullptr : ups->second.data()};
  };
  for (const Projection& projection : op.projections) {
    projections_.push_back({.map = bind(projection.map),
                            .gate = projection.gate ? bind(*projection.gate) : BoundAffine{},
                            .activation = projection.activation,
                            .out = arena[projection.out],
                            .residual = projection.residual ? arena[*projection.residual] : RowsView{}});
    panels_ += projections_.back().panels();
    quantized_ = quantized_ || projections_.back().quantized();
  }
}

// Shares out the downs of all rows' adapters, and calls body(downs, panels, rows) for this thread's. False where no
// thread has any.
template <class Body>
bool BoundLinear::forOwnDowns(const Worker& worker, const ProjectionInput& input, Body body) const {
  if (downs_.empty()) return false;
  int panels = 0;
  input.forEachAdapterRun(worker, {0, input.rows},
                          [&](size_t adapter, Range /*rows*/) { panels += downs_[adapter].panels(); });
  RangeWalk share{partOf(panels, worker.thread, worker.pool.size())};
  input.forEachAdapterRun(worker, {0, input.rows}, [&](size_t adapter, Range rows) {
    const Range own = share.next(downs_[adapter].panels());
    if (own.begin < own.end) body(downs_[adapter], own, rows);
  });
  return panels > 0;
}

// Normalises and quantises the input, once for all projections.
ProjectionInput BoundLinear::prepareInput(const Worker& worker) const {
  const LinearOp& op = *op_;
  const int rows = worker.rowsOf(op.in);
  const int width = worker.widthOf(op.in);
  const bool alone = rows <= kPrivateRows;
  const InputScratch& scratch = alone ? worker.own().input : worker.scratch.input;
  const RowsView floats = op.norm ? RowsView{scratch.floats, static_cast<size_t>(width)} : worker[op.in];
  const ProjectionInput input{floats, scratch.blocks, rows, width, worker.program[op.in].rows};
  const auto prepareRow = [&](int row) {
    if (op.norm) worker.kernels.normalize(*op.norm, worker[op.in][row], floats[row], width);
    if (quantized_) input.quantizeRow(worker.kernels, row);
  };
  if (rows <= kFewRows) {
    // The downs arrive while the input is prepared.
    forOwnDowns(worker, input, [](const PackedMatrix& downs, Range panels, Range /*rows*/) {
      prefetch(downs.panel(panels.begin), downs.panel(panels.end) - downs.panel(panels.begin));
    });
  }
  if (alone) {
    for (int row = 0; row < rows; ++row) prepareRow(row);
  } else {
    worker.forOwnShare(rows, prepareRow);
    worker.pool.barrier();
  }
  return input;
}

// Takes each row through its adapter's downs. A step without adapters pays neither work nor the barrier.
bool BoundLinear::reduce(const Worker& worker, const ProjectionInput& input) const {
  const ReducedRows& reduced = worker.scratch.reduced;
  const bool any = forOwnDowns(worker, input, [&](const PackedMatrix& downs, Range panels, Range rows) {
    project(worker, {.map = {&downs}, .out = {reduced.floats, reduced.width}}, input, panels, rows);
    std::array<float, kSliceColumns> padded{};
    for (int row = rows.begin; quantized_ && row < rows.end; ++row) {
      for (int panel = panels.begin; panel < panels.end; ++panel) {
        std::copy_n(reduced.from(row).floats + panel * kPanelChannels, kPanelChannels, padded.begin());
        worker.kernels.quantize(padded.data(), kSliceColumns, reduced.from(row).blocks + panel, 1);
      }
    }
  });
  if (any) worker.pool.barrier();
  return any;
}

void BoundLinear::run(const Worker& worker) const {
  if (worker.rowsOf(op_->in) == 0) return;
  ProjectionInput input = prepareInput(worker);
  input.adapted = reduce(worker, input);
  forPanelTasks(worker, panels_, input.rows, [&](RangeWalk task) {
    for (const BoundProjection& projection : projections_) {
      project(worker, projection, input, task.next(projection.panels()), {0, input.rows});
    }
  });
}

}  // namespace reprise::cpu
