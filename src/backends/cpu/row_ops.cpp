#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "backends/cpu/worker.h"

namespace reprise::cpu {

void runOnRow(const Worker& worker, const EmbedOp& op, int row) {
  const auto keys = op.key == EmbedOp::Key::kToken ? worker.inputs.tokens() : worker.inputs.positions();
  readChannel(worker.weights[op.table], keys[row], worker[op.out][row]);
}

void runOnRow(const Worker& worker, const InputOp& op, int row) {
  std::ranges::copy(worker.inputs.input(op.input, row), worker[op.out][row]);
}

void runOnRow(const Worker& worker, const FeaturesOp& op, int row) {
  const float* features = worker.inputs.featuresOfRow(row);
  const float* in = worker[op.in][row];
  if (features != nullptr && op.mode == FeaturesOp::Mode::kAdd) {
    worker.kernels.blend(1, in, 1, features + op.first, worker[op.out][row], worker.widthOf(op.out));
  } else {
    std::copy_n(features == nullptr ? in : features + op.first, worker.widthOf(op.out), worker[op.out][row]);
  }
}

void runOnRow(const Worker& worker, const NormOp& op, int row) {
  worker.kernels.normalize(op.norm, worker[op.in][row], worker[op.out][row], worker.widthOf(op.in));
}

void runOnRow(const Worker& worker, const ArrangeOp& op, int row) {
  const auto& [sources, scales] = *op.arrangement;
  const float* in = worker[op.in][row];
  float* out = worker[op.out][row];
  for (size_t i = 0; i < sources.size(); ++i) out[i] = in[sources[i]];
  if (!scales.empty()) std::transform(scales.begin(), scales.end(), sources.empty() ? in : out, out, std::multiplies());
}

void runOnRow(const Worker& worker, const AddOp& op, int row) {
  worker.kernels.blend(1, worker[op.left][row], 1, worker[op.right][row], worker[op.out][row], worker.widthOf(op.out));
}

void runOnRow(const Worker& worker, const PointwiseOp& op, int row) {
  Pointwise function = op.function;
  const float* factor = op.factor ? worker[*op.factor][row] : nullptr;
  if (op.factor && worker.widthOf(*op.factor) == 1) function.scale *= *std::exchange(factor, nullptr);
  worker.kernels.pointwise(function, worker[op.in][row], factor, worker[op.out][row], worker.widthOf(op.in));
}

void runOnRow(const Worker& worker, const SliceOp& op, int row) {
  float* out = worker[op.out][row];
  for (int start = op.first; start < worker.widthOf(op.in); start += op.period) {
    out = std::copy_n(worker[op.in][row] + start, op.count, out);
  }
}

void runOnRow(const Worker& worker, const ConcatOp& op, int row) {
  float* rest = std::copy_n(worker[op.left][row], worker.widthOf(op.left), worker[op.out][row]);
  std::copy_n(worker[op.right][row], worker.widthOf(op.right), rest);
}

void runOnRow(const Worker& worker, const AnglesOp& op, int row) {
  float* cosines = worker[op.out][row];
  float* sines = cosines + op.frequencies.size();
  for (size_t i = 0; i < op.frequencies.size(); ++i) {
    const float angle = static_cast<float>(worker.inputs.rotaryPositions()[row][op.axes[i]]) * op.frequencies[i];
    const float cosine = std::cos(angle);
    const float sine = std::sin(angle);
    *cosines++ = op.scale * cosine;
    *sines++ = op.scale * sine;
  }
}

void runOnRow(const Worker& worker, const RopeOp& op, int row) {
  worker.kernels.rotate(worker[op.in][row], worker[op.angles][row], worker.widthOf(op.angles) / 2, op.headDim,
                        worker[op.out][row], worker.widthOf(op.in));
}

void runOnRow(const Worker& worker, const StoreKvOp& op, int row) {
  const AttentionState& state = worker.program[op.state];
  const KvTile tile = States::tileOf(state, worker.limits);
  const int position = worker.inputs.positions()[row];
  for (int head = 0; head < state.kvHeads; ++head) {
    const States::Place place =
        worker.states.find(op.state, head, worker.inputs.pagesOfRow(row, state.group), position);
    worker.kernels.storeKv(tile, worker[op.keys][row] + head * state.headDim,
                           worker[op.values][row] + head * state.headDim, position % tile.tokens, place.keys,
                           place.values);
  }
}

void runTogether(const Worker& worker, const SelectRowsOp& op) {
  worker.forOwnShare(worker.rowsOf(op.out), [&](int row) {
    std::copy_n(worker[op.in][worker.inputs.outputRows()[row]], worker.widthOf(op.in), worker[op.out][row]);
  });
}

void runTogether(const Worker& worker, const GatherOp& op) {
  const RowsView in = worker[op.in];
  worker.forOwnShare(worker.rowsOf(op.out), [&](int row) {
    const int token = worker.program[op.out].rows == Rows::kTokens ? row : worker.inputs.outputRows()[row];
    const StepInputs::Sequence sequence = worker.inputs.sequenceOfRow(token);
    std::ranges::transform(op.sources, worker[op.out][row], [&](GatherOp::Source source) {
      const int from = token + source.row;
      return from >= sequence.firstRow && from < sequence.firstRow + sequence.rowCount ? in[from][source.channel] : 0;
    });
  });
}

void runTogether(const Worker& worker, const AllReduceOp& op) {
  if (worker.thread > 0) return;
  op.link->sum(worker[op.in][0], worker[op.out][0], worker.rowsOf(op.in) * worker[op.in].stride, nullptr);
}

}  // namespace reprise::cpu
