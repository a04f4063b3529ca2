// The ops on signals.
#include <array>

#include "backends/cuda/binder.h"
#include "backends/cuda/kernels/frames.h"

namespace reprise::cuda {
namespace {

static_assert(kNoFrame == FrameWindows::kNone);

Windows windowsOf(const Binder& b, ValueId in, const FrameWindows& windows) {
  return {.in = b[in],
          .inputFrames = b.program[in].width / windows.channels,
          .outputFrames = windows.frames(),
          .channels = windows.channels,
          .taps = windows.taps,
          .sources = b.placer.constant(windows.sources),
          .repeatsEdges = windows.repeatsEdges};
}

}  // namespace

// The product is a linear op of a Program of its own, whose rows are the windows and whose arena is scratch.
BoundOp bind(const Binder& b, const FrameConvOp& op) {
  const Projection& projection = op.projection;
  const PackedMatrix& matrix = b[projection.map.weight];
  const int frames = op.windows.frames();

  Program program;
  const ValueId in = program.addValue({matrix.columns});
  const ValueId out = program.addValue({matrix.channels});
  const LinearOp linear{
      .in = in,
      .projections = {{.map = {WeightId{0}, projection.map.bias}, .activation = projection.activation, .out = out}}};
  program.ops = {InputOp{.out = in}, linear};
  const StepLimits limits{.maxRows = b.limits.maxRows * frames};
  const ArenaPlan plan = planArena(program, limits, std::array{0, 1});
  // Only its count of rows is read, which the unfolding writes.
  const StepBuffers step(program, {}, b.placer);
  const Binder inner{.program = program,
                     .limits = limits,
                     .multiprocessors = b.multiprocessors,
                     .placer = b.placer,
                     .step = step,
                     .states = b.states,
                     .weights = {matrix},
                     .plan = plan,
                     .arena = b.placer.scratch<std::byte>(sizeof(float) * plan.floats)};

  const ElementArgs<formula::Unfold> unfolding{
      .step = b.step.view(),
      .rows = b.step.rowsOf(Rows::kTokens),
      .out = inner[in],
      .width = matrix.columns,
      .formula = {windowsOf(b, op.in, op.windows), const_cast<int*>(step.rowsOf(Rows::kTokens).count)}};
  const BoundOp multiply = bind(inner, linear);
  const BoundOp fold =
      b.fill(projection.out, formula::Fold{inner[out], frames, matrix.channels, b[projection.residual]});
  return [=](Stream& stream, const StepShape& shape) {
    const int windows = shape.rows * frames;
    stream.launch(unfoldKernel(), {windows, ceilDiv(unfolding.width, kUnfoldThreads)}, kUnfoldThreads, unfolding);
    multiply(stream, {.rows = windows});
    fold(stream, shape);
  };
}

BoundOp bind(const Binder& b, const FrameFilterOp& op) {
  return b.fill(op.out, formula::Filter{windowsOf(b, op.in, op.windows), b.placer.constant(op.weights),
                                        b.placer.constant(op.bias), op.phases()});
}

BoundOp bind(const Binder& b, const SnakeOp& op) {
  return b.fill(op.out, formula::Snake{b[op.in], b.placer.constant(op.frequencies), b.placer.constant(op.magnitudes),
                                       static_cast<int>(op.frequencies.size())});
}

BoundOp bind(const Binder& b, const LookUpOp& op) {
  return b.fill(op.out, formula::LookUp{b.states[op.table], op.tableWidth, op.first});
}

}  // namespace reprise::cuda
