#include "backends/reference/reference_backend.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/buffer.h"
#include "base/half.h"
#include "base/stopwatch.h"
#include "formats/codec.h"

namespace reprise {
namespace {

using Row = std::span<float>;
using ConstRow = std::span<const float>;

float dot(ConstRow a, ConstRow b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0F); }

float activate(Activation activation, float x) {
  if (activation == Activation::kSilu) return x / (1 + std::exp(-x));
  if (activation == Activation::kGeluTanh) return x / 2 * (1 + std::tanh(0.7978845608F * (x + 0.044715F * x * x * x)));
  return x;
}

void softmax(Row x) {
  const float largest = *std::ranges::max_element(x);
  for (float& value : x) value = std::exp(value - largest);
  const float sum = std::accumulate(x.begin(), x.end(), 0.0F);
  for (float& value : x) value /= sum;
}

void normalize(const Norm& norm, Row row) {
  const size_t size = norm.gain.size();
  for (size_t start = 0; start < row.size(); start += size) {
    const Row x = row.subspan(start, size);
    if (norm.kind == Norm::Kind::kLayer) {
      const float mean = std::accumulate(x.begin(), x.end(), 0.0F) / static_cast<float>(size);
      for (float& value : x) value -= mean;
    }
    const float scale = 1 / std::sqrt(dot(x, x) / static_cast<float>(size) + norm.epsilon);
    for (size_t i = 0; i < size; ++i) x[i] = x[i] * scale * norm.gain[i] + (norm.bias.empty() ? 0 : norm.bias[i]);
  }
}

// State is held as floats, rounded to what its type can hold.
void roundHead(KvType type, Row head) {
  if (type == KvType::kF16) {
    for (float& value : head) value = halfToFloat(floatToHalf(std::clamp(value, -kHalfMax, kHalfMax)));
  }
  for (size_t start = 0; type == KvType::kQ8 && start < head.size(); start += kKvBlock) {
    const Row block = head.subspan(start, std::min<size_t>(kKvBlock, head.size() - start));
    float largest = 0;
    for (const float value : block) largest = std::max(largest, std::abs(value));
    for (float& value : block) value = largest == 0 ? 0 : std::nearbyint(value * (127 / largest)) * (largest / 127);
  }
}

// Floats of keys and values that one token takes in each layer, as running totals from 0.
std::vector<size_t> stateOffsets(const Program& program) {
  std::vector<size_t> offsets = {0};
  for (const AttentionState& state : program.states) {
    offsets.push_back(offsets.back() + size_t{2} * state.kvHeads * state.headDim);
  }
  return offsets;
}

class ReferenceExecutable : public Executable {
 public:
  ReferenceExecutable(Program program, const StepLimits& limits)
      : program_(std::move(program)),
        limits_(limits),
        stateOffsets_(stateOffsets(program_)),
        state_(stateOffsets_.back() * sizeof(float) * limits.pages * limits.pageSize),
        values_(program_.values.size()) {
    Matrix::RowScratch scratch;
    for (const auto& [source, type] : program_.weights) {
      Row rest = weights_.emplace_back(source.rows() * source.cols());
      for (int64_t row = 0; row < source.rows(); ++row, rest = rest.subspan(source.cols())) {
        decodeRow(type, source.rowAs(type, row, scratch), rest.first(source.cols()));
      }
    }
  }

  Logits step(const StepInputs& inputs, std::span<double> opSeconds) override {
    inputs_ = &inputs;
    for (size_t index = 0; index < program_.ops.size(); ++index) {
      const Stopwatch watch;
      const Op& op = program_.ops[index];
      const Operands<const ValueId> operands = operandsOf(op);
      const int rows = inputs.rowsOf(program_.rowsOf(op));
      for (const ValueId* id : operands.writes) storage(*id).assign(static_cast<size_t>(rows) * width(*id), 0);
      for (int row = 0; row < rows; ++row) std::visit([&](const auto& kind) { run(kind, row); }, op);
      if (!opSeconds.empty()) opSeconds[index] += watch.seconds();
    }
    return {storage(program_.logits).data(), program_.vocabularySize(), program_.vocabularySize()};
  }

 private:
  size_t width(ValueId id) const { return program_[id].width; }
  std::vector<float>& storage(ValueId id) { return values_[static_cast<size_t>(id)]; }
  Row at(ValueId id, int row) { return Row(storage(id)).subspan(row * width(id), width(id)); }

  ConstRow weightRow(WeightId id, size_t row) const {
    const size_t cols = program_[id].source.cols();
    return ConstRow(weights_[static_cast<size_t>(id)]).subspan(row * cols, cols);
  }

  std::vector<float> apply(const Affine& map, ConstRow x) const {
    std::vector<float> y(program_[map.weight].source.rows());
    for (size_t i = 0; i < y.size(); ++i)
      y[i] = dot(weightRow(map.weight, i), x) + (map.bias.empty() ? 0 : map.bias[i]);
    return y;
  }

  std::vector<float> project(const Projection& projection, ConstRow x) const {
    std::vector<float> y = apply(projection.map, x);
    const std::vector<float> gate = projection.gate ? apply(*projection.gate, x) : y;
    for (size_t i = 0; i < y.size(); ++i)
      y[i] = activate(projection.activation, gate[i]) * (projection.gate ? y[i] : 1);
    return y;
  }

  // A head's key, then its value, for one position of the sequence that `row` belongs to.
  Row keyAndValue(StateId id, int row, int position, size_t head) {
    const auto page = static_cast<size_t>(inputs_->pagesOfRow(row)[position / limits_.pageSize]);
    const size_t slot = page * limits_.pageSize + position % limits_.pageSize;
    const size_t size = size_t{2} * program_[id].headDim;
    return {state_.as<float>() + slot * stateOffsets_.back() + stateOffsets_[static_cast<size_t>(id)] + head * size,
            size};
  }

  void run(const EmbedOp& op, int row) {
    const int index = op.key == EmbedOp::Key::kToken ? inputs_->tokens()[row] : inputs_->positions()[row];
    std::ranges::copy(weightRow(op.table, index), at(op.out, row).begin());
  }

  void run(const NormOp& op, int row) {
    std::ranges::copy(at(op.in, row), at(op.out, row).begin());
    normalize(op.norm, at(op.out, row));
  }

  void run(const LinearOp& op, int row) {
    std::vector<float> x(at(op.in, row).begin(), at(op.in, row).end());
    if (op.norm) normalize(*op.norm, x);
    for (const Projection& projection : op.projections) {
      const std::vector<float> y = project(projection, x);
      const Row out = at(projection.out, row);
      for (size_t i = 0; i < y.size(); ++i)
        out[i] = y[i] + (projection.residual ? at(*projection.residual, row)[i] : 0);
    }
  }

  void run(const AddOp& op, int row) {
    std::ranges::transform(at(op.left, row), at(op.right, row), at(op.out, row).begin(), std::plus());
  }

  void run(const AnglesOp& op, int row) {
    const Row out = at(op.out, row);
    for (size_t i = 0; i < op.frequencies.size(); ++i) {
      const float angle = static_cast<float>(inputs_->positions()[row]) * op.frequencies[i];
      out[i] = op.scale * std::cos(angle);
      out[op.frequencies.size() + i] = op.scale * std::sin(angle);
    }
  }

  void run(const RopeOp& op, int row) {
    const Row in = at(op.in, row);
    const Row out = at(op.out, row);
    const Row angles = at(op.angles, row);
    const size_t pairs = angles.size() / 2;
    std::ranges::copy(in, out.begin());
    for (size_t head = 0; head < in.size(); head += op.headDim) {
      for (size_t i = 0; i < pairs; ++i) {
        out[head + i] = in[head + i] * angles[i] - in[head + pairs + i] * angles[pairs + i];
        out[head + pairs + i] = in[head + pairs + i] * angles[i] + in[head + i] * angles[pairs + i];
      }
    }
  }

  void run(const StoreKvOp& op, int row) {
    const size_t dim = program_[op.state].headDim;
    for (size_t head = 0; head * dim < width(op.keys); ++head) {
      const Row stored = keyAndValue(op.state, row, inputs_->positions()[row], head);
      std::ranges::copy(at(op.keys, row).subspan(head * dim, dim), stored.begin());
      std::ranges::copy(at(op.values, row).subspan(head * dim, dim), stored.last(dim).begin());
      roundHead(limits_.kv, stored.first(dim));
      roundHead(limits_.kv, stored.last(dim));
    }
  }

  void run(const AttentionOp& op, int row) {
    const AttentionState& state = program_[op.state];
    const size_t dim = state.headDim;
    const size_t heads = width(op.queries) / dim;
    const int last = inputs_->positions()[row];
    const int first = state.firstVisible(last);
    for (size_t head = 0; head < heads; ++head) {
      const auto stored = [&](int position) {
        return keyAndValue(op.state, row, position, head * state.kvHeads / heads);
      };
      std::vector<float> scores;
      for (int position = first; position <= last; ++position) {
        scores.push_back(op.scale * dot(at(op.queries, row).subspan(head * dim, dim), stored(position).first(dim)));
      }
      softmax(scores);
      for (int position = first; position <= last; ++position) {
        const Row value = stored(position).last(dim);
        for (size_t i = 0; i < dim; ++i) at(op.out, row)[head * dim + i] += scores[position - first] * value[i];
      }
    }
  }

  void run(const ExpertsOp& op, int row) {
    std::vector<float> shares(at(op.routerLogits, row).begin(), at(op.routerLogits, row).end());
    softmax(shares);
    std::vector<size_t> best(shares.size());
    std::iota(best.begin(), best.end(), 0);
    std::ranges::stable_sort(best, [&](size_t a, size_t b) { return shares[a] > shares[b]; });
    best.resize(op.chosen);
    float total = 0;
    for (const size_t index : best) total += shares[index];
    for (const size_t index : best) {
      const Expert& expert = op.experts[index];
      const std::vector<float> y =
          apply({expert.down}, project({{expert.up}, Affine{expert.gate}, op.activation}, at(op.in, row)));
      for (size_t i = 0; i < y.size(); ++i) at(op.out, row)[i] += shares[index] / (op.renormalize ? total : 1) * y[i];
    }
  }

  void run(const SelectRowsOp& op, int row) {
    std::ranges::copy(at(op.in, inputs_->outputRows()[row]), at(op.out, row).begin());
  }

  Program program_;
  StepLimits limits_;
  std::vector<size_t> stateOffsets_;
  Buffer state_;
  std::vector<std::vector<float>> weights_;
  std::vector<std::vector<float>> values_;
  const StepInputs* inputs_ = nullptr;
};

class ReferenceBackend : public Backend {
 public:
  std::string description() const override { return "scalar reference"; }

  MemoryNeed measure(const Program& program, const StepLimits& limits) const override {
    MemoryNeed need{.perPage = stateOffsets(program).back() * sizeof(float) * limits.pageSize};
    for (const Weight& weight : program.weights) {
      need.weights += sizeof(float) * weight.source.rows() * weight.source.cols();
    }
    for (const ValueInfo& value : program.values) need.work += sizeof(float) * value.width * limits.rowsOf(value.rows);
    return need;
  }

  std::unique_ptr<Executable> bind(const Program& program, const StepLimits& limits,
                                   const LoadProgress& /*progress*/) const override {
    return std::make_unique<ReferenceExecutable>(program, limits);
  }
};

}  // namespace

std::unique_ptr<Backend> makeReferenceBackend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace reprise
