#include "backends/reference/reference_backend.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/reference/formulas.h"
#include "base/stopwatch.h"
#include "base/system.h"
#include "formats/codec.h"
#include "program/state_layout.h"
#include "program/state_pools.h"

namespace reprise {
namespace reference {
namespace {

// A layer's part of a page is [token][head][key, value], and of a slot [matrix][row][column].
StateLayout layoutOf(const Program& program, const StepLimits& limits) {
  return {
      program,
      [&](const AttentionState& state) { return sizeof(float) * limits.pageSize * state.kvHeads * 2 * state.headDim; },
      [](const RecurrentState& state) { return sizeof(float) * state.matrices * state.rows * state.columns; }};
}

class ReferenceExecutable : public HostExecutable {
 public:
  ReferenceExecutable(const Program& program, const StepLimits& limits)
      : HostExecutable({limits, layoutOf(program, limits).blockBytes}),
        program_(program),
        limits_(limits),
        layout_(layoutOf(program, limits)),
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
    if (program_.logits == kNoValue) return {};
    return {storage(program_.logits).data(), program_.vocabularySize(), program_.vocabularySize()};
  }

  ValueRows exposed(ExposedId id) const override {
    const ValueId value = program_[id].value;
    return {values_[static_cast<size_t>(value)].data(), program_[value].width, program_[value].width};
  }

 private:
  size_t width(ValueId id) const { return program_[id].width; }
  std::vector<float>& storage(ValueId id) { return values_[static_cast<size_t>(id)]; }
  Row at(ValueId id, int row) { return Row(storage(id)).subspan(row * width(id), width(id)); }

  int tokenOf(ValueId id, int row) const {
    return program_[id].rows == Rows::kTokens ? row : inputs_->outputRows()[row];
  }

  ConstRow weightRow(WeightId id, size_t row) const {
    const size_t cols = program_[id].source.cols();
    return ConstRow(weights_[static_cast<size_t>(id)]).subspan(row * cols, cols);
  }

  static std::vector<float> multiply(const Matrix& matrix, ConstRow x) {
    const std::vector<float> elements = matrix.readAll();
    std::vector<float> y(matrix.rows());
    for (size_t i = 0; i < y.size(); ++i) y[i] = dot(ConstRow(elements).subspan(i * x.size(), x.size()), x);
    return y;
  }

  std::vector<float> apply(const Affine& map, ConstRow x, AdapterId adapter = kNoAdapter) const {
    std::vector<float> y(program_[map.weight].source.rows());
    for (size_t i = 0; i < y.size(); ++i)
      y[i] = dot(weightRow(map.weight, i), x) + (map.bias.empty() ? 0 : map.bias[i]);
    if (adapter == kNoAdapter || !program_[adapter].contains(map.weight)) return y;
    const LowRank& update = program_[adapter].at(map.weight);
    const std::vector<float> added = multiply(update.up, multiply(update.down, x));
    for (size_t i = 0; i < y.size(); ++i) y[i] += update.scale * added[i];
    return y;
  }

  std::vector<float> project(const Projection& projection, ConstRow x, AdapterId adapter = kNoAdapter) const {
    std::vector<float> y = apply(projection.map, x, adapter);
    const std::vector<float> gate = projection.gate ? apply(*projection.gate, x, adapter) : y;
    for (size_t i = 0; i < y.size(); ++i)
      y[i] = activate(projection.activation, gate[i]) * (projection.gate ? y[i] : 1);
    return y;
  }

  // A head's key, then its value, for one position of the sequence that `row` belongs to.
  Row keyAndValue(StateId id, int row, int position, size_t head) {
    const AttentionState& state = program_[id];
    const PageId page = inputs_->pagesOfRow(row, state.group)[position / limits_.pageSize];
    auto* layer = reinterpret_cast<float*>(&pools().block(state.group, static_cast<int32_t>(page))[layout_[id]]);
    const size_t size = size_t{2} * state.headDim;
    return {layer + (position % limits_.pageSize * state.kvHeads + head) * size, size};
  }

  Row stateIn(RecurrentId id, SlotId slot) {
    std::byte* layer = &pools().block(program_.recurrentPool(), static_cast<int32_t>(slot))[layout_[id]];
    return Row(reinterpret_cast<float*>(layer), program_[id].matrices * program_[id].rows * program_[id].columns);
  }

  // Calls advance(state) to take a layer's recurrent state past one row.
  template <class Advance>
  void withRecurrent(RecurrentId id, int row, Advance advance) {
    const Row state = stateIn(id, inputs_->sequenceOfRow(row).slot);
    if (inputs_->positions()[row] == 0) std::ranges::fill(state, 0.0F);
    advance(state);
    if (inputs_->snapshotAfter(row) != kNoSlot)
      std::ranges::copy(state, stateIn(id, inputs_->snapshotAfter(row)).begin());
  }

  void run(const EmbedOp& op, int row) {
    const int index = op.key == EmbedOp::Key::kToken ? inputs_->tokens()[row] : inputs_->positions()[row];
    std::ranges::copy(weightRow(op.table, index), at(op.out, row).begin());
  }

  void run(const InputOp& op, int row) { std::ranges::copy(inputs_->input(op.input, row), at(op.out, row).begin()); }

  void run(const FeaturesOp& op, int row) {
    const float* features = inputs_->featuresOfRow(row);
    const Row out = at(op.out, row);
    std::ranges::copy(at(op.in, row), out.begin());
    for (size_t i = 0; features != nullptr && i < out.size(); ++i) {
      out[i] = op.mode == FeaturesOp::Mode::kAdd ? out[i] + features[op.first + i] : features[op.first + i];
    }
  }

  void run(const NormOp& op, int row) {
    std::ranges::copy(at(op.in, row), at(op.out, row).begin());
    normalize(op.norm, at(op.out, row));
  }

  void run(const LinearOp& op, int row) {
    std::vector<float> x(at(op.in, row).begin(), at(op.in, row).end());
    if (op.norm) normalize(*op.norm, x);
    const int token = tokenOf(op.in, row);
    for (const Projection& projection : op.projections) {
      const std::vector<float> y = project(projection, x, inputs_->adapterOfRow(token));
      const Row out = at(projection.out, row);
      for (size_t i = 0; i < y.size(); ++i)
        out[i] = y[i] + (projection.residual ? at(*projection.residual, row)[i] : 0);
    }
  }

  void run(const ArrangeOp& op, int row) {
    for (int i = 0; i < program_[op.out].width; ++i) {
      at(op.out, row)[i] = at(op.in, row)[op.arrangement->sourceOf(i)] * op.arrangement->scaleOf(i);
    }
  }

  void run(const AddOp& op, int row) {
    std::ranges::transform(at(op.left, row), at(op.right, row), at(op.out, row).begin(), std::plus());
  }

  void run(const PointwiseOp& op, int row) {
    for (size_t i = 0; i < width(op.in); ++i) {
      const float y = op.function.scale * activate(op.function.activation, op.function.innerScale * at(op.in, row)[i]);
      at(op.out, row)[i] = op.factor ? y * at(*op.factor, row)[i % width(*op.factor)] : y;
    }
  }

  void run(const SliceOp& op, int row) {
    for (size_t i = 0; i < width(op.out); ++i) {
      at(op.out, row)[i] = at(op.in, row)[i / op.count * op.period + op.first + i % op.count];
    }
  }

  void run(const ConcatOp& op, int row) {
    std::ranges::copy(at(op.right, row), std::ranges::copy(at(op.left, row), at(op.out, row).begin()).out);
  }

  void run(const GatherOp& op, int row) {
    const int token = tokenOf(op.out, row);
    const StepInputs::Sequence& sequence = inputs_->sequenceOfRow(token);
    std::ranges::transform(op.sources, at(op.out, row).begin(), [&](GatherOp::Source source) {
      const int from = token + source.row;
      return from >= sequence.firstRow && from < sequence.firstRow + sequence.rowCount ? at(op.in, from)[source.channel]
                                                                                       : 0;
    });
  }

  // The frames that an output frame reads, side by side.
  std::vector<float> window(ValueId in, const FrameWindows& windows, int row, int frame) {
    const StepInputs::Sequence& sequence = inputs_->sequenceOfRow(row);
    const int64_t perRow = program_[in].width / windows.channels;
    std::vector<float> x(static_cast<size_t>(windows.taps) * windows.channels);
    for (int tap = 0; tap < windows.taps; ++tap) {
      const int32_t source = windows.sources[frame * windows.taps + tap];
      const int64_t wanted = row * perRow + source;
      const int64_t from =
          std::clamp(wanted, sequence.firstRow * perRow, (sequence.firstRow + sequence.rowCount) * perRow - 1);
      if (source == FrameWindows::kNone || (from != wanted && !windows.repeatsEdges)) continue;
      std::copy_n(&storage(in)[from * windows.channels], windows.channels, &x[tap * windows.channels]);
    }
    return x;
  }

  void run(const FrameConvOp& op, int row) {
    const Row out = at(op.projection.out, row);
    auto next = out.begin();
    for (int frame = 0; frame < op.windows.frames(); ++frame) {
      next = std::ranges::copy(project(op.projection, window(op.in, op.windows, row, frame)), next).out;
    }
    if (op.projection.residual) std::ranges::transform(out, at(*op.projection.residual, row), out.begin(), std::plus());
  }

  void run(const FrameFilterOp& op, int row) {
    const size_t channels = op.windows.channels;
    for (int frame = 0; frame < op.windows.frames(); ++frame) {
      const std::vector<float> x = window(op.in, op.windows, row, frame);
      const Row out = at(op.out, row).subspan(frame * channels, channels);
      std::ranges::copy(op.bias, out.begin());
      for (size_t i = 0; i < x.size(); ++i) out[i % channels] += op.weights[frame % op.phases() * x.size() + i] * x[i];
    }
  }

  void run(const SnakeOp& op, int row) {
    for (size_t i = 0; i < width(op.in); ++i) {
      const float x = at(op.in, row)[i];
      const float sine = std::sin(op.frequencies[i % op.frequencies.size()] * x);
      at(op.out, row)[i] = x + op.magnitudes[i % op.magnitudes.size()] * sine * sine;
    }
  }

  void run(const LookUpOp& op, int row) {
    const float* picked =
        stateIn(op.table, inputs_->sequenceOfRow(row).slot).data() + inputs_->tokens()[row] * op.tableWidth;
    std::copy_n(picked + op.first, width(op.out), at(op.out, row).begin());
  }

  void run(const AnglesOp& op, int row) {
    const Row out = at(op.out, row);
    for (size_t i = 0; i < op.frequencies.size(); ++i) {
      const float angle = static_cast<float>(inputs_->rotaryPositions()[row][op.axes[i]]) * op.frequencies[i];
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
    const int last = state.reach.lastSeen(inputs_->positions()[row]);
    std::vector<int> seen;
    for (int position = 0; position <= last; ++position) {
      const auto [window, sinks, cross] = state.reach;
      if (window == 0 || last - position < window || position < sinks) seen.push_back(position);
    }
    for (size_t head = 0; head < heads; ++head) {
      const auto stored = [&](int position) {
        return keyAndValue(op.state, row, position, head * state.kvHeads / heads);
      };
      attend(
          at(op.queries, row).subspan(head * dim, dim), op.scale, std::ssize(seen),
          [&](int token) { return stored(seen[token]).first(dim); },
          [&](int token) { return stored(seen[token]).last(dim); }, at(op.out, row).subspan(head * dim, dim));
    }
  }

  void run(const EncoderAttentionOp& op, int row) {
    const StepInputs::Sequence& sequence = inputs_->sequenceOfRow(row);
    for (size_t channel = 0; channel < width(op.out); channel += op.headDim) {
      const auto head = [&](ValueId id, int of) { return at(id, of).subspan(channel, op.headDim); };
      attend(
          head(op.queries, row), op.scale, sequence.rowCount,
          [&](int token) { return head(op.keys, sequence.firstRow + token); },
          [&](int token) { return head(op.values, sequence.firstRow + token); }, head(op.out, row));
    }
  }

  void run(const ConvOp& op, int row) {
    withRecurrent(op.state, row, [&](Row history) {
      const size_t channels = width(op.in);
      std::vector<float> inputs(history.begin(), history.end());
      inputs.insert(inputs.end(), at(op.in, row).begin(), at(op.in, row).end());
      for (size_t channel = 0; channel < channels; ++channel) {
        float sum = op.bias.empty() ? 0 : op.bias[channel];
        for (size_t i = channel; i < inputs.size(); i += channels) sum += op.weights[i] * inputs[i];
        at(op.out, row)[channel] = activate(op.activation, sum);
      }
      std::ranges::copy(Row(inputs).subspan(channels), history.begin());
    });
  }

  void run(const ScanOp& op, int row) {
    const Scan& scan = op.scan;
    const size_t keyDim = program_[op.state].rows;
    const size_t valueDim = program_[op.state].columns;
    withRecurrent(op.state, row, [&](Row state) {
      for (int head = 0; head < scan.heads(); ++head) {
        const Row key = at(op.keys, row).subspan(scan.keyHeadOf(head) * keyDim, keyDim);
        const Row query = at(op.queries, row).subspan(scan.keyHeadOf(head) * keyDim, keyDim);
        const double raw = at(op.steps, row)[head] + scan.stepBias[head];
        const float step = std::clamp(static_cast<float>(std::log1p(std::exp(raw))), scan.minStep, scan.maxStep);
        const float decay = std::exp(step * scan.rates[head]);
        for (size_t column = 0; column < valueDim; ++column) {
          const auto cell = [&](size_t i) -> float& { return state[(head * keyDim + i) * valueDim + column]; };
          const float value = at(op.values, row)[head * valueDim + column];
          float recalled = 0;
          for (size_t i = 0; i < keyDim; ++i) recalled += key[i] * (cell(i) *= decay);
          const float update =
              op.betas ? activate(Activation::kSigmoid, at(*op.betas, row)[head]) * (value - recalled) : step * value;
          float out = scan.skip.empty() ? 0 : scan.skip[head] * value;
          for (size_t i = 0; i < keyDim; ++i) out += query[i] * (cell(i) += key[i] * update);
          at(op.out, row)[head * valueDim + column] = out;
        }
      }
    });
  }

  void run(const ExpertsOp& op, int row) {
    const Routing& routing = op.routing;
    std::vector<float> shares(at(op.routerLogits, row).begin(), at(op.routerLogits, row).end());
    if (!routing.sigmoid) softmax(shares);
    for (float& share : shares) share = routing.sigmoid ? activate(Activation::kSigmoid, share) : share;
    const auto rank = [&](size_t i) {
      return shares[i] + (routing.selectionBias.empty() ? 0 : routing.selectionBias[i]);
    };
    std::vector<size_t> best(shares.size());
    std::iota(best.begin(), best.end(), 0);
    std::ranges::stable_sort(best, [&](size_t a, size_t b) { return rank(a) > rank(b); });
    best.resize(op.chosen);
    float total = 0;
    for (const size_t index : best) total += shares[index];
    for (const size_t index : best) {
      const Expert& expert = op.experts[index];
      const Projection up{{expert.up}, expert.gate ? std::optional(Affine{*expert.gate}) : std::nullopt, op.activation};
      const std::vector<float> y = apply({expert.down}, project(up, at(op.in, row)));
      const float weight =
          shares[index] / (op.renormalize ? total : 1) * (routing.scales.empty() ? 1 : routing.scales[index]);
      for (size_t i = 0; i < y.size(); ++i) at(op.out, row)[i] += weight * y[i];
    }
  }

  void run(const AllReduceOp& op, int row) {
    if (row == 0) op.link->sum(storage(op.in).data(), storage(op.out).data(), storage(op.in).size(), nullptr);
  }

  void run(const SelectRowsOp& op, int row) {
    std::ranges::copy(at(op.in, inputs_->outputRows()[row]), at(op.out, row).begin());
  }

  Program program_;
  StepLimits limits_;
  StateLayout layout_;
  std::vector<std::vector<float>> weights_;
  std::vector<std::vector<float>> values_;
  const StepInputs* inputs_ = nullptr;
};

class ReferenceBackend : public Backend {
 public:
  std::string description() const override { return "scalar reference"; }
  std::string numerics() const override { return "reference 1, " + mathLibraryVersion(); }

  MemoryNeed measure(const Program& program, const StepLimits& limits) const override {
    MemoryNeed need{.perBlock = layoutOf(program, limits).blockBytes};
    for (const Weight& weight : program.weights) {
      need.weights += sizeof(float) * weight.source.rows() * weight.source.cols();
    }
    // Adapters are read where they are stored.
    for (const Adapter& adapter : program.adapters) {
      for (const auto& [weight, update] : adapter) {
        need.weights += update.down.tensor().bytes.size() + update.up.tensor().bytes.size();
      }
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
}  // namespace reference

std::unique_ptr<Backend> makeReferenceBackend() { return std::make_unique<reference::ReferenceBackend>(); }

}  // namespace reprise
