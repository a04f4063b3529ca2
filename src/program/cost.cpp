#include "program/cost.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace reprise {
namespace {

struct CostModel {
  const Program& program;
  const StepInputs& inputs;
  KvType kv;

  // `rows` rows go through the matrix, which is read `reads` times.
  void addProduct(OpCost& cost, WeightId id, double rows, double reads) const {
    const Weight& weight = program[id];
    const int64_t count = weight.source.rows() * weight.source.cols();
    cost.bytes += reads * static_cast<double>(storedBytes(weight.type, count));
    (infoOf(weight.type).quantized() ? cost.int8Ops : cost.fp32Ops) += 2 * rows * static_cast<double>(count);
  }

  OpCost operator()(const LinearOp& op) const {
    const int rows = inputs.rowsOf(program[op.in].rows);
    OpCost cost;
    int64_t channels = 0;
    const auto add = [&](const Affine& affine) {
      addProduct(cost, affine.weight, rows, std::min(rows, 1));
      channels += program[affine.weight].source.rows();
    };
    for (const Projection& projection : op.projections) {
      add(projection.map);
      if (projection.gate) add(*projection.gate);
    }
    cost.name = fmt::format("linear {} to {}", program[op.in].width, channels);
    return cost;
  }

  OpCost operator()(const AttentionOp& op) const {
    const AttentionState& state = program[op.state];
    const double channelBytes = elementBytes(kv) + (kv == KvType::kQ8 ? 4.0 / kKvBlock : 0);
    OpCost cost{state.reach.cross > 0 ? "cross-attention" : "attention"};
    const auto seen = [&](int first, int last) {
      return state.reach.lastSeen(last) + 1 - state.reach.firstInWindow(first) + state.reach.sinksOutsideWindow(first);
    };
    for (const StepInputs::Sequence& sequence : inputs.sequences()) {
      const auto positions = inputs.positions().subspan(sequence.firstRow, sequence.rowCount);
      cost.bytes += 2 * channelBytes * seen(positions.front(), positions.back()) * state.kvHeads * state.headDim;
      for (const int position : positions) cost.fp32Ops += 4.0 * seen(position, position) * program[op.queries].width;
    }
    return cost;
  }

  OpCost operator()(const EncoderAttentionOp& op) const {
    OpCost cost{"attention"};
    for (const StepInputs::Sequence& sequence : inputs.sequences()) {
      cost.fp32Ops += 4.0 * sequence.rowCount * sequence.rowCount * program[op.queries].width;
    }
    return cost;
  }

  OpCost operator()(const ExpertsOp& op) const {
    const double rows = inputs.rowsOf(program[op.in].rows);
    // As if the rows chose at random.
    const double chance = op.chosen / static_cast<double>(op.experts.size());
    OpCost cost{"experts"};
    for (const Expert& expert : op.experts) {
      const auto add = [&](WeightId id) { addProduct(cost, id, rows * chance, 1 - std::pow(1 - chance, rows)); };
      if (expert.gate) add(*expert.gate);
      add(expert.up);
      add(expert.down);
    }
    return cost;
  }

  OpCost recurrence(std::string name, RecurrentId id, double opsPerElement) const {
    const double elements = static_cast<double>(program[id].matrices) * program[id].rows * program[id].columns;
    return {std::move(name), sizeof(float) * elements * static_cast<double>(inputs.sequences().size()), 0,
            opsPerElement * elements * inputs.rows()};
  }
  OpCost operator()(const ConvOp& op) const {
    return recurrence("convolution", op.state, 2.0 * op.taps / (op.taps - 1));
  }
  OpCost operator()(const ScanOp& op) const {
    return recurrence(op.betas ? "delta rule" : "scan", op.state, op.betas ? 7 : 5);
  }

  OpCost operator()(const FrameConvOp& op) const {
    const WeightId weight = op.projection.map.weight;
    OpCost cost{fmt::format("convolution {} to {}", op.windows.channels, program[weight].source.rows())};
    addProduct(cost, weight, static_cast<double>(inputs.rows()) * op.windows.frames(), std::min(inputs.rows(), 1));
    return cost;
  }
  OpCost operator()(const FrameFilterOp& op) const {
    return {"filter", 0, 0, 2.0 * inputs.rows() * program[op.out].width * op.windows.taps};
  }

  OpCost operator()(const ArrangeOp& /*op*/) const { return {"arrange"}; }
  OpCost operator()(const SnakeOp& /*op*/) const { return {"snake"}; }
  OpCost operator()(const LookUpOp& /*op*/) const { return {"look up"}; }
  OpCost operator()(const PointwiseOp& /*op*/) const { return {"pointwise"}; }
  OpCost operator()(const SliceOp& /*op*/) const { return {"slice"}; }
  OpCost operator()(const ConcatOp& /*op*/) const { return {"concat"}; }
  OpCost operator()(const InputOp& /*op*/) const { return {"input"}; }
  OpCost operator()(const FeaturesOp& /*op*/) const { return {"features"}; }
  OpCost operator()(const GatherOp& /*op*/) const { return {"gather"}; }
  OpCost operator()(const AllReduceOp& /*op*/) const { return {"sum over ranks"}; }
  OpCost operator()(const EmbedOp& /*op*/) const { return {"embed"}; }
  OpCost operator()(const NormOp& /*op*/) const { return {"norm"}; }
  OpCost operator()(const AddOp& /*op*/) const { return {"add"}; }
  OpCost operator()(const AnglesOp& /*op*/) const { return {"rope"}; }
  OpCost operator()(const RopeOp& /*op*/) const { return {"rope"}; }
  OpCost operator()(const StoreKvOp& /*op*/) const { return {"store state"}; }
  OpCost operator()(const SelectRowsOp& /*op*/) const { return {"select rows"}; }
};

}  // namespace

std::vector<OpCost> costOfStep(const Program& program, const StepInputs& inputs, KvType kv) {
  std::vector<OpCost> costs;
  costs.reserve(program.ops.size());
  for (const Op& op : program.ops) costs.push_back(std::visit(CostModel{program, inputs, kv}, op));
  return costs;
}

void countProducts(const Program& program, const StepInputs& inputs, std::vector<MatrixProduct>& products) {
  const auto channelsOf = [&](WeightId id) { return static_cast<int>(program[id].source.rows()); };
  const auto add = [&](MatrixProduct product) {
    if (product.rows == 0) return;
    const auto like = std::ranges::find_if(products, [&](const MatrixProduct& other) {
      return other.rows == product.rows && other.channels == product.channels && other.columns == product.columns;
    });
    like == products.end() ? products.push_back(product) : void(like->times += product.times);
  };
  for (const Op& op : program.ops) {
    const int rows = inputs.rowsOf(program.rowsOf(op));
    if (const auto* linear = std::get_if<LinearOp>(&op)) {
      int channels = 0;
      for (const Projection& each : linear->projections) channels += channelsOf(each.map.weight) * (each.gate ? 2 : 1);
      add({rows, channels, program[linear->in].width});
    } else if (const auto* layer = std::get_if<ExpertsOp>(&op); layer != nullptr && rows > 0) {
      // As if the rows chose evenly.
      const int used = std::min(rows * layer->chosen, static_cast<int>(layer->experts.size()));
      const Expert& expert = layer->experts.front();
      const int width = program[layer->in].width;
      add({rows * layer->chosen / used, channelsOf(expert.up) * (expert.gate ? 2 : 1), width, used});
      add({rows * layer->chosen / used, width, channelsOf(expert.up), used});
    }
  }
}

}  // namespace reprise
