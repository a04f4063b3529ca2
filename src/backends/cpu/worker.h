#pragma once

#include "backends/cpu/kernels.h"
#include "backends/cpu/packed_weights.h"
#include "backends/cpu/scratch.h"
#include "backends/cpu/shares.h"
#include "backends/cpu/states.h"
#include "base/thread_pool.h"
#include "program/arena.h"

namespace reprise::cpu {

// Rows of floats. The default is no rows, each of which is null.
struct RowsView {
  float* data = nullptr;
  size_t stride = 0;

  float* operator[](int row) const { return data + row * stride; }
};

// A Program's activations.
struct Arena {
  const ArenaPlan& plan;
  float* floats;

  RowsView operator[](ValueId id) const { return {floats + plan[id].offset, static_cast<size_t>(plan[id].stride)}; }
};

// What one thread sees during a step. All threads run every op, each with its own Worker.
struct Worker {
  const Program& program;
  const StepLimits& limits;
  const Kernels& kernels;
  const PackedWeights& weights;
  const States& states;
  Arena arena;
  const Scratch& scratch;
  const StepInputs& inputs;
  ThreadPool& pool;
  int thread;
  bool unevenCores;

  RowsView operator[](ValueId id) const { return arena[id]; }
  int widthOf(ValueId id) const { return program[id].width; }
  int rowsOf(ValueId id) const { return inputs.rowsOf(program[id].rows); }
  const ThreadScratch& own() const { return scratch.threads[thread]; }

  // The same count gives a thread the same share in every op.
  template <class Body>
  void forOwnShare(int count, Body body) const {
    const Range share = partOf(count, thread, pool.size());
    for (int index = share.begin; index < share.end; ++index) body(index);
  }

  // Tasks go to whichever thread is free. At most once between two barriers.
  template <class Body>
  void forTasks(int count, Body body) const {
    // The first task is known without asking, which spares a small op a contested cache line.
    for (int task = thread; task < count; task = count <= pool.size() ? count : pool.size() + pool.nextTask())
      body(task);
  }

  // Calls body(Range) for runs that are as long as can be, for work that streams from memory. It counts as a forTasks.
  template <class Body>
  void forRuns(int count, Body body) const {
    if (!unevenCores) return body(partOf(count, thread, pool.size()));
    forTasks(kTaperRounds * pool.size(), [&](int task) { body(taperedPartOf(count, task, pool.size())); });
  }
};

// Ops in which each thread keeps to its own share of the rows, so that they need no barrier between them.
void runOnRow(const Worker& worker, const EmbedOp& op, int row);
void runOnRow(const Worker& worker, const InputOp& op, int row);
void runOnRow(const Worker& worker, const FeaturesOp& op, int row);
void runOnRow(const Worker& worker, const NormOp& op, int row);
void runOnRow(const Worker& worker, const ArrangeOp& op, int row);
void runOnRow(const Worker& worker, const AddOp& op, int row);
void runOnRow(const Worker& worker, const PointwiseOp& op, int row);
void runOnRow(const Worker& worker, const SliceOp& op, int row);
void runOnRow(const Worker& worker, const ConcatOp& op, int row);
void runOnRow(const Worker& worker, const AnglesOp& op, int row);
void runOnRow(const Worker& worker, const RopeOp& op, int row);
void runOnRow(const Worker& worker, const StoreKvOp& op, int row);
void runOnRow(const Worker& worker, const SnakeOp& op, int row);
void runOnRow(const Worker& worker, const LookUpOp& op, int row);

// Ops in which any thread may read or write any row. So may a BoundLinear.
void runTogether(const Worker& worker, const SelectRowsOp& op);
void runTogether(const Worker& worker, const GatherOp& op);
void runTogether(const Worker& worker, const AllReduceOp& op);
void runTogether(const Worker& worker, const AttentionOp& op);
void runTogether(const Worker& worker, const EncoderAttentionOp& op);
void runTogether(const Worker& worker, const ConvOp& op);
void runTogether(const Worker& worker, const ScanOp& op);
void runTogether(const Worker& worker, const ExpertsOp& op);
void runTogether(const Worker& worker, const FrameConvOp& op);
void runTogether(const Worker& worker, const FrameFilterOp& op);

}  // namespace reprise::cpu
