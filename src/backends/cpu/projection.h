#pragma once

#include <algorithm>

#include "backends/cpu/worker.h"

namespace reprise::cpu {

// A tile spans one, two or four panels, and computes some twice where its run does not divide by that.
inline constexpr int kPanelPair = 2;
inline constexpr int kWidestTile = 4;

// An adapter is read in pieces too short for the processor to see them coming.
inline void prefetch(const std::byte* bytes, size_t size) {
  for (size_t offset = 0; offset < size; offset += 64) __builtin_prefetch(bytes + offset, 0, 2);
  asm volatile("");  // or GCC drops a call that only prefetches
}

// The rows that a matrix multiplies: as floats, and where quantised weights need them, as tiles of blocks.
struct ProjectionInput {
  RowsView floats;
  InputBlock* blocks = nullptr;
  int rows = 0;
  int columns = 0;
  Rows kind = Rows::kTokens;
  bool adapted = false;  // some row has been reduced, into the scratch

  void quantizeRow(const Kernels& kernels, int row) const;
  // For rows within one tile.
  InputTile tileAt(const Kernels& kernels, Range part) const;

  // Calls body(index of the adapter, rows) for each run of rows that share an adapter and a tile.
  template <class Body>
  void forEachAdapterRun(const Worker& worker, Range within, Body body) const {
    const StepInputs& inputs = worker.inputs;
    const auto adapterOf = [&](int row) {
      return inputs.adapterOfRow(kind == Rows::kTokens ? row : inputs.outputRows()[row]);
    };
    for (int first = within.begin, end = 0; first < within.end; first = end) {
      const AdapterId adapter = adapterOf(first);
      const int limit = std::min(within.end, roundUp(first + 1, worker.kernels.tileRows));
      for (end = first + 1; end < limit && adapterOf(end) == adapter;) ++end;
      if (adapter != kNoAdapter) body(static_cast<size_t>(adapter), Range{first, end});
    }
  }
};

// An Affine and a Projection with their operands found. Absent ones are null.
struct BoundAffine {
  const PackedMatrix* matrix = nullptr;
  const float* bias = nullptr;
  const UpMatrix* ups = nullptr;  // one for each adapter

  bool quantized() const { return matrix != nullptr && infoOf(matrix->type).quantized(); }
};

struct BoundProjection {
  BoundAffine map;
  BoundAffine gate;
  Activation activation = Activation::kNone;
  RowsView out;
  RowsView residual;

  int panels() const { return map.matrix->panels(); }
  bool quantized() const { return map.quantized() || gate.quantized(); }
};

// Computes the channels of some panels on this thread, for all rows or for some within one tile.
void project(const Worker& worker, const BoundProjection& projection, const ProjectionInput& input, Range panels,
             Range rows);

// A range over the panels of several matrices, which are numbered through.
struct RangeWalk {
  Range rest;

  bool done() const { return rest.end <= 0; }
  // The range's part, perhaps empty, of the next matrix.
  Range next(int panels) {
    const Range part{std::max(rest.begin, 0), std::min(rest.end, panels)};
    rest = {rest.begin - panels, rest.end - panels};
    return part;
  }
};

// Shares out `panels` panels, which `rows` rows will each go through, and calls body(RangeWalk) for this thread's.
template <class Body>
void forPanelTasks(const Worker& worker, int panels, int rows, Body body) {
  // With few rows the weights stream from memory, which wants long runs. With many, small tasks even out the threads.
  const bool few = rows <= kFewRows;
  const int grain = few ? kPanelPair : kWidestTile;
  const int grains = ceilDiv(panels, grain);
  const auto run = [&](Range part) { body(RangeWalk{{part.begin * grain, std::min(part.end * grain, panels)}}); };
  if (few) return worker.forRuns(grains, run);
  const int tasks = roundUp(ceilDiv(grains, 2), worker.pool.size());
  worker.forTasks(tasks, [&](int task) { run(partOf(grains, task, tasks)); });
}

}  // namespace reprise::cpu
