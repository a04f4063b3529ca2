#pragma once

#include <functional>
#include <vector>

#include "backends/cuda/packed_weights.h"
#include "backends/cuda/placer.h"
#include "backends/cuda/step_buffers.h"
#include "backends/cuda/step_runner.h"
#include "program/arena.h"
#include "program/state_layout.h"

namespace reprise::cuda {

// Launches one op's kernels for any step within the shape, which has at least one of the op's rows. It neither
// allocates nor waits.
using BoundOp = std::function<void(Stream& stream, const StepShape& shape)>;

inline int rowsOf(const StepShape& shape, Rows kind) { return kind == Rows::kTokens ? shape.rows : shape.outputs; }

// Where a Program's weights, values and state are on the device.
struct Binder {
  const Program& program;
  const StepLimits& limits;
  int multiprocessors;
  Placer& placer;
  const StepBuffers& step;
  const StateLayout& states;
  std::vector<PackedMatrix> weights;
  ArenaPlan plan;
  std::byte* arena = placer.work(sizeof(float) * plan.floats);

  View operator[](ValueId id) const {
    return {Placer::offsetBy<float>(arena, sizeof(float) * plan[id].offset), plan[id].stride};
  }
  View operator[](const std::optional<ValueId>& id) const { return id ? (*this)[*id] : View{}; }
  const PackedMatrix& operator[](WeightId id) const { return weights[static_cast<size_t>(id)]; }

  // Fills a value, element by element.
  template <class Formula>
  BoundOp fill(ValueId out, const Formula& formula) const {
    const Rows kind = program[out].rows;
    const ElementArgs<Formula> args{step.view(), step.rowsOf(kind), (*this)[out], program[out].width, formula};
    return [=](Stream& stream, const StepShape& shape) {
      stream.launch(elementKernel<Formula>(), {rowsOf(shape, kind), ceilDiv(args.width, kElementsPerBlock)},
                    kRowThreads, args);
    };
  }
};

// Throws where a shape is beyond the kernels.
BoundOp bindOp(const Binder& binder, const Op& op);

// Parts of it.
BoundOp bind(const Binder& binder, const NormOp& op);
BoundOp bind(const Binder& binder, const LinearOp& op);
BoundOp bind(const Binder& binder, const ExpertsOp& op);
BoundOp bind(const Binder& binder, const FrameConvOp& op);
BoundOp bind(const Binder& binder, const FrameFilterOp& op);
BoundOp bind(const Binder& binder, const SnakeOp& op);
BoundOp bind(const Binder& binder, const LookUpOp& op);

StateLayout stateLayoutOf(const Program& program, const StepLimits& limits);

}  // namespace reprise::cuda
