#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "backends/cpu/projection.h"

// Rows are grouped by expert, so that each expert's weights are read once in a step.
namespace reprise::cpu {
namespace {

// Picks one row's experts, the lower index among equals, and lists them by index.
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
    // Even a NaN ranks above what is taken: a wave has room for an expert only if no row chooses it twice.
    ranks[i] = std::max(std::numeric_limits<float>::lowest(),
                        shares[i] + (routing.selectionBias.empty() ? 0 : routing.selectionBias[i]));
  }
  const std::span chosen(scratch.choiceExperts + row * op.chosen, op.chosen);
  float total = 1e-20F;  // every sigmoid may be 0
  for (int32_t& expert : chosen) {
    expert = static_cast<int32_t>(std::ranges::max_element(ranks) - ranks.begin());
    ranks[expert] = -std::numeric_limits<float>::infinity();
    total += shares[expert];
  }
  std::ranges::sort(chosen);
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

// One of the two layers of some experts. `in` and `out` start at their first slot. `fill(slot, row)` writes that slot's
// input, and `layerOf(expert)` gives its weights.
template <class Fill, class LayerOf>
void runLayer(const Worker& worker, const ExpertsOp& op, Range experts, RowsView in, RowsView out, Fill fill,
              LayerOf layerOf) {
  const ExpertScratch& scratch = worker.scratch.experts;
  const int firstSlot = scratch.firstSlots[experts.begin];
  const auto firstRowOf = [&](int expert) { return scratch.firstSlots[expert] - firstSlot; };
  const auto inputOf = [&](int expert) {
    const int first = firstRowOf(expert);
    return ProjectionInput{{in[first], in.stride},
                           scratch.blocks + first * (in.stride / kSliceColumns),
                           firstRowOf(expert + 1) - first,
                           static_cast<int>(in.stride)};
  };
  worker.forOwnShare(firstRowOf(experts.end), [&](int row) {
    const int expert = scratch.choiceExperts[scratch.slotChoices[firstSlot + row]];
    fill(firstSlot + row, in[row]);
    if (layerOf(op.experts[expert]).quantized()) inputOf(expert).quantizeRow(worker.kernels, row - firstRowOf(expert));
  });
  worker.pool.barrier();

  int used = 0;
  for (int expert = experts.begin; expert < experts.end; ++expert) used += inputOf(expert).rows > 0 ? 1 : 0;
  const int panels = layerOf(op.experts.front()).panels();
  forPanelTasks(worker, used * panels, worker.rowsOf(op.in), [&](RangeWalk task) {
    for (int expert = experts.begin; !task.done(); ++expert) {
      if (scratch.firstSlots[expert] == scratch.firstSlots[expert + 1]) continue;
      BoundProjection layer = layerOf(op.experts[expert]);
      layer.out = {out[firstRowOf(expert)], out.stride};
      const ProjectionInput input = inputOf(expert);
      project(worker, layer, input, task.next(panels), {0, input.rows});
    }
  });
  worker.pool.barrier();
}

// Adds some experts' results to the op's rows. A row gets them in the order of their indices, wherever the waves end.
void runWave(const Worker& worker, const ExpertsOp& op, Range experts) {
  const ExpertScratch& scratch = worker.scratch.experts;
  const PackedWeights& weights = worker.weights;
  const int width = worker.widthOf(op.in);
  const RowsView wide{scratch.wide, static_cast<size_t>(width)};
  const RowsView hidden{scratch.hidden, static_cast<size_t>(weights[op.experts.front().up].channels)};
  runLayer(
      worker, op, experts, wide, hidden,
      [&](int slot, float* row) { std::copy_n(worker[op.in][scratch.slotChoices[slot] / op.chosen], width, row); },
      [&](const Expert& expert) {
        return BoundProjection{{&weights[expert.up]}, {expert.gate ? &weights[*expert.gate] : nullptr}, op.activation};
      });
  runLayer(
      worker, op, experts, hidden, wide, [](int /*slot*/, float* /*row*/) {},
      [&](const Expert& expert) { return BoundProjection{{&weights[expert.down]}}; });

  worker.forOwnShare(worker.rowsOf(op.in), [&](int row) {
    float* out = worker[op.out][row];
    if (experts.begin == 0) std::fill_n(out, width, 0.0F);
    for (int choice = row * op.chosen; choice < (row + 1) * op.chosen; ++choice) {
      if (scratch.choiceExperts[choice] < experts.begin || scratch.choiceExperts[choice] >= experts.end) continue;
      const float* result = wide[scratch.choiceSlots[choice] - scratch.firstSlots[experts.begin]];
      worker.kernels.blend(1, out, scratch.choiceWeights[choice], result, out, width);
    }
  });
}

}  // namespace

void runTogether(const Worker& worker, const ExpertsOp& op) {
  const ExpertScratch& scratch = worker.scratch.experts;
  const int rows = worker.rowsOf(op.in);
  const int experts = static_cast<int>(op.experts.size());
  const auto route = [&](int row) {
    choose(op, worker[op.routerLogits][row], scratch, worker.own().expertShares, row);
  };
  if (rows > kFewRows) {
    worker.forOwnShare(rows, route);
    worker.pool.barrier();
  }
  if (worker.thread == 0) {
    for (int row = 0; rows <= kFewRows && row < rows; ++row) route(row);
    assignSlots(scratch, experts, rows * op.chosen);
  }
  for (int first = 0, end = 0; first < experts; first = end) {
    worker.pool.barrier();
    const int limit = scratch.firstSlots[first] + scratch.waveSlots;
    while (end < experts && scratch.firstSlots[end + 1] <= limit) ++end;
    runWave(worker, op, {first, end});
  }
}

}  // namespace reprise::cpu
