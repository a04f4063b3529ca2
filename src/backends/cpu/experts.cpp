#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "backends/cpu/projection.h"

// Rows are grouped by expert, so that each expert's weights are read once in a step.
namespace reprise::cpu {
namespace {

// Picks one row's experts, best first, and the lower index among equals.
void choose(const ExpertsOp& op, const float* logits, const ExpertScratch& scratch, float* room, int row) {
  const Routing& routing = op.routing;
  const size_t count = op.experts.size();
  const std::span shares(room, count);
  const std::span ranks(room + count, count);
  const float largest = *std::max_element(logits, logits + count);
  std::transform(logits, logits + count, shares.begin(),
                 [&](float x) { return routing.sigmoid ? 1 / (1 + std::exp(-x)) : std::exp(x - largest); });
  const float all = routing.sigmoid ? 1 : std::accumulate(shares.begin(), shares.end(), 0.0F);
  for (size_t i = 0; i < count; ++i) {
    shares[i] /= all;
    ranks[i] = shares[i] + (routing.selectionBias.empty() ? 0 : routing.selectionBias[i]);
  }
  const std::span chosen(scratch.choiceExperts + row * op.chosen, op.chosen);
  float total = 1e-20F;  // every sigmoid may be 0
  for (int32_t& expert : chosen) {
    expert = static_cast<int32_t>(std::ranges::max_element(ranks) - ranks.begin());
    ranks[expert] = -std::numeric_limits<float>::infinity();
    total += shares[expert];
  }
  std::ranges::transform(chosen, scratch.choiceWeights + row * op.chosen, [&](int32_t expert) {
    return shares[expert] / (op.renormalize ? total : 1) * (routing.scales.empty() ? 1 : routing.scales[expert]);
  });
}

// A counting sort of the choices.
void assignSlots(const ExpertScratch& scratch, int experts, int choices) {
  const std::span ends(scratch.firstSlots, experts + 1);
  std::ranges::fill(ends, 0);
  for (int choice = 0; choice < choices; ++choice) ++ends[scratch.choiceExperts[choice]];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  for (int choice = choices - 1; choice >= 0; --choice) {
    const int slot = --ends[scratch.choiceExperts[choice]];
    scratch.choiceSlots[choice] = slot;
    scratch.slotChoices[slot] = choice;
  }
}

// One of the two layers of all experts. `fill(slot)` writes that slot's input, and `layerOf(expert)` gives its weights.
template <class Fill, class LayerOf>
void runLayer(const Worker& worker, const ExpertsOp& op, RowsView in, RowsView out, Fill fill, LayerOf layerOf) {
  const ExpertScratch& scratch = worker.scratch.experts;
  const int experts = static_cast<int>(op.experts.size());
  const int slots = scratch.firstSlots[experts];
  const auto inputOf = [&](int expert) {
    const int first = scratch.firstSlots[expert];
    return ProjectionInput{{in[first], in.stride},
                           scratch.blocks + first * (in.stride / kSliceColumns),
                           scratch.firstSlots[expert + 1] - first,
                           static_cast<int>(in.stride)};
  };
  worker.forOwnShare(slots, [&](int slot) {
    const int expert = scratch.choiceExperts[scratch.slotChoices[slot]];
    fill(slot);
    if (layerOf(op.experts[expert]).quantized()) {
      inputOf(expert).quantizeRow(worker.kernels, slot - scratch.firstSlots[expert]);
    }
  });
  worker.pool.barrier();

  int used = 0;
  for (int expert = 0; expert < experts; ++expert) used += inputOf(expert).rows > 0 ? 1 : 0;
  const int panels = layerOf(op.experts.front()).panels();
  forPanelTasks(worker, used * panels, worker.rowsOf(op.in), [&](RangeWalk task) {
    for (int expert = 0; !task.done(); ++expert) {
      if (scratch.firstSlots[expert] == scratch.firstSlots[expert + 1]) continue;
      BoundProjection layer = layerOf(op.experts[expert]);
      layer.out = {out[scratch.firstSlots[expert]], out.stride};
      const ProjectionInput input = inputOf(expert);
      project(worker, layer, input, task.next(panels), {0, input.rows});
    }
  });
  worker.pool.barrier();
}

}  // namespace

void runTogether(const Worker& worker, const ExpertsOp& op) {
  const ExpertScratch& scratch = worker.scratch.experts;
  const PackedWeights& weights = worker.weights;
  const int rows = worker.rowsOf(op.in);
  const int width = worker.widthOf(op.in);
  const auto route = [&](int row) {
    choose(op, worker[op.routerLogits][row], scratch, worker.own().expertShares, row);
  };
  if (rows > kPrivateRows) {
    worker.forOwnShare(rows, route);
    worker.pool.barrier();
  }
  if (worker.thread == 0) {
    for (int row = 0; rows <= kPrivateRows && row < rows; ++row) route(row);
    assignSlots(scratch, static_cast<int>(op.experts.size()), rows * op.chosen);
  }
  worker.pool.barrier();

  const RowsView wide{scratch.wide, static_cast<size_t>(width)};
  const RowsView hidden{scratch.hidden, static_cast<size_t>(weights[op.experts.front().up].channels)};
  runLayer(
      worker, op, wide, hidden,
      [&](int slot) { std::copy_n(worker[op.in][scratch.slotChoices[slot] / op.chosen], width, wide[slot]); },
      [&](const Expert& expert) {
        return BoundProjection{{&weights[expert.up]}, {expert.gate ? &weights[*expert.gate] : nullptr}, op.activation};
      });
  runLayer(
      worker, op, hidden, wide, [](int /*slot*/) {},
      [&](const Expert& expert) { return BoundProjection{{&weights[expert.down]}}; });

  // In the order of choice, which no other row affects.
  worker.forOwnShare(rows, [&](int row) {
    float* out = worker[op.out][row];
    std::fill_n(out, width, 0.0F);
    for (int choice = row * op.chosen; choice < (row + 1) * op.chosen; ++choice) {
      worker.kernels.blend(1, out, scratch.choiceWeights[choice], wide[scratch.choiceSlots[choice]], out, width);
    }
  });
}

}  // namespace reprise::cpu
