#pragma once

#include "backends/cpu/worker.h"

namespace reprise::cpu {

// The rows that a matrix multiplies: as floats, and where quantised weights need them, as tiles of blocks.
struct ProjectionInput {
  RowsView floats;
  InputBlock* blocks = nullptr;
  int rows = 0;
  int columns = 0;

  void quantizeRow(const Kernels& kernels, int row) const;
  InputTile tileAt(const Kernels& kernels, int firstRow) const;
};

// A Projection with its operands found. Absent ones are null.
struct BoundProjection {
  const PackedMatrix* map = nullptr;
  const PackedMatrix* gate = nullptr;
  Activation activation = Activation::kNone;
  RowsView out;
  RowsView residual;
  const float* bias = nullptr;
  const float* gateBias = nullptr;

  bool quantized() const {
    return infoOf(map->type).quantized() || (gate != nullptr && infoOf(gate->type).quantized());
  }
};

// Computes the channels of some panels, for all rows, on this thread.
void project(const Worker& worker, const BoundProjection& projection, const ProjectionInput& input, Range panels);

// Shares out `panels` panels, which `rows` rows will each go through, and calls body(Range) for this thread's.
template <class Body>
void forPanelTasks(const Worker& worker, int panels, int rows, Body body) {
  // With few rows the weights stream from memory, which wants long runs. With many, small tasks even out the threads.
  constexpr int kGrain = 2;
  constexpr int kGrainsPerTask = 4;
  const int grains = ceilDiv(panels, kGrain);
  const int threads = worker.pool.size();
  const int tasks = rows <= kPrivateRows ? threads : roundUp(ceilDiv(grains, kGrainsPerTask), threads);
  worker.forTasks(tasks, [&](int task) {
    const Range part = partOf(grains, task, tasks);
    body(Range{part.begin * kGrain, part.end * kGrain < panels ? part.end * kGrain : panels});
  });
}

}  // namespace reprise::cpu
