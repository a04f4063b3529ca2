#include "backends/cpu/linear.h"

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
  if (alone) {
    for (int row = 0; row < rows; ++row) prepareRow(row);
  } else {
    worker.forOwnShare(rows, prepareRow);
    worker.pool.barrier();
  }
  return input;
}

// Takes each row through its adapter's downs. A step without adapters pays neither work nor the barrier.
void BoundLinear::reduce(const Worker& worker, ProjectionInput& input) const {
  const auto forEachRun = [&](auto body) {
    input.forEachAdapterRun(worker, {0, input.rows}, [&](size_t adapter, Range rows) { body(downs_[adapter], rows); });
  };
  int panels = 0;
  forEachRun([&](const PackedMatrix& downs, Range /*rows*/) { panels += downs.panels(); });
  if (panels == 0) return;
  const RowsView reduced{worker.scratch.reduced, worker.scratch.reducedWidth};
  RangeWalk share{partOf(panels, worker.thread, worker.pool.size())};
  forEachRun([&](const PackedMatrix& downs, Range rows) {
    project(worker, {.map = {&downs}, .out = reduced}, input, share.next(downs.panels()), rows);
  });
  worker.pool.barrier();
  input.reduced = reduced;
}

void BoundLinear::run(const Worker& worker) const {
  if (worker.rowsOf(op_->in) == 0) return;
  ProjectionInput input = prepareInput(worker);
  if (!downs_.empty()) reduce(worker, input);
  forPanelTasks(worker, panels_, input.rows, [&](RangeWalk task) {
    for (const BoundProjection& projection : projections_) {
      project(worker, projection, input, task.next(projection.panels()), {0, input.rows});
    }
  });
}

}  // namespace reprise::cpu
