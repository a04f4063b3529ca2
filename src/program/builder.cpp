#include "program/builder.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"
#include "program/passes.h"

namespace reprise {
namespace {

// Kernels index a row with an int.
constexpr int64_t kMaxWidth = 1 << 22;

void require(bool fits, std::string_view what) {
  if (!fits) {
    fail(ErrorKind::kInvalidInput, "the model's shapes do not fit at {}. Check that its config belongs to its weights.",
         what);
  }
}

void requireShape(const Matrix& matrix, int64_t rows, int64_t cols) {
  require(matrix.rows() == rows && matrix.cols() == cols && rows > 0 && cols > 0, matrix.tensor().name);
}

void requireWindows(Value x, const FrameWindows& windows) {
  const auto isNear = [](int32_t source) { return source == FrameWindows::kNone || std::abs(source) <= kMaxWidth; };
  require(windows.channels > 0 && x.width % windows.channels == 0 && windows.taps > 0 &&
              windows.taps <= kMaxWidth / windows.channels && windows.sources.size() % windows.taps == 0 &&
              std::ranges::all_of(windows.sources, isNear),
          "a convolution");
}

}  // namespace

Value operator+(Value left, Value right) { return left.builder->add(left, right); }

Value operator*(Value x, Value factor) { return x.builder->pointwise(x, {}, factor); }

Value operator*(Value x, float scale) { return scale == 1 ? x : x.builder->pointwise(x, {.scale = scale}); }

Value Builder::newValue(int64_t width) {
  if (width < 1 || width > kMaxWidth) {
    fail(ErrorKind::kUnsupported, "the model has a layer of {} channels, and 1 to {} work.", withCommas(width),
         withCommas(kMaxWidth));
  }
  return {this, program_.addValue({static_cast<int>(width)}), static_cast<int>(width)};
}

WeightId Builder::addWeight(const Matrix& matrix, WeightRole role) {
  const DType type = chooseType(matrix, role, precision_);
  const std::string view = fmt::format("{} {} {}", static_cast<const void*>(matrix.tensor().bytes.data()),
                                       matrix.describeView(), infoOf(type).name);
  const auto [entry, isNew] = weightsByView_.try_emplace(view, static_cast<WeightId>(program_.weights.size()));
  if (isNew) program_.weights.push_back({matrix, type});
  return entry->second;
}

Affine Builder::addAffine(Value x, LinearWeights weights) {
  requireShape(weights.matrix, weights.bias.empty() ? weights.matrix.rows() : std::ssize(weights.bias), x.width);
  return {addWeight(weights.matrix, weights.role), std::move(weights.bias)};
}

Value Builder::arrangeFor(Value x, LinearWeights& weights) {
  weights.matrix = weights.matrix.forProducts();
  std::shared_ptr<const Arrangement> arrangement = weights.matrix.arrangement();
  if (arrangement == nullptr) return x;
  requireShape(weights.matrix, weights.matrix.rows(), x.width);
  // Projections with equal arrangements share the value, so that they can be joined.
  for (const Op& op : program_.ops) {
    const auto* known = std::get_if<ArrangeOp>(&op);
    if (known != nullptr && known->in == x.id && *known->arrangement == *arrangement)
      return {this, known->out, x.width};
  }
  const Value out = newValue(x.width);
  program_.ops.emplace_back(ArrangeOp{x.id, std::move(arrangement), out.id});
  return out;
}

Value Builder::embed(const Matrix& table, WeightRole role, EmbedOp::Key key) {
  const Value out = newValue(table.cols());
  program_.ops.emplace_back(EmbedOp{addWeight(table, role), key, out.id});
  return out;
}

Value Builder::embedTokens(const Matrix& table) { return embed(table, WeightRole::kVocabulary, EmbedOp::Key::kToken); }

Value Builder::embedPositions(const Matrix& table) { return embed(table, WeightRole::kExact, EmbedOp::Key::kPosition); }

Value Builder::input(int width) {
  const Value out = newValue(width);
  // At the front, it keeps neither fusable neighbours apart nor later ops from being narrowed.
  program_.ops.insert(program_.ops.begin(), InputOp{static_cast<InputId>(program_.inputWidths.size()), out.id});
  program_.inputWidths.push_back(width);
  return out;
}

Value Builder::features(Value x, FeaturesOp::Mode mode) {
  const Value out = newValue(x.width);
  program_.ops.emplace_back(FeaturesOp{x.id, mode, program_.featureWidth, out.id});
  program_.featureWidth += x.width;
  return out;
}

Value Builder::replaceByFeatures(Value x) { return features(x, FeaturesOp::Mode::kReplace); }

Value Builder::addFeatures(Value x) { return features(x, FeaturesOp::Mode::kAdd); }

Value Builder::norm(Value x, Norm norm) {
  const size_t size = norm.gain.size();
  require(size > 0 && x.width % size == 0 && size % norm.runLength() == 0 &&
              (norm.bias.empty() || norm.bias.size() == size),
          "a norm");
  const Value out = newValue(x.width);
  program_.ops.emplace_back(NormOp{x.id, std::move(norm), out.id});
  return out;
}

Value Builder::linear(Value x, LinearWeights weights, Activation activation) {
  x = arrangeFor(x, weights);
  const Value out = newValue(weights.matrix.rows());
  Projection projection{.map = addAffine(x, std::move(weights)), .activation = activation, .out = out.id};
  program_.ops.emplace_back(LinearOp{x.id, std::nullopt, {std::move(projection)}});
  return out;
}

Value Builder::gatedLinear(Value x, LinearWeights gate, LinearWeights up, Activation activation) {
  requireShape(gate.matrix, up.matrix.rows(), x.width);
  const ValueId gateInput = arrangeFor(x, gate).id;
  if (arrangeFor(x, up).id != gateInput) {
    const Value gates = linear(x, std::move(gate), activation);
    return linear(x, std::move(up)) * gates;
  }
  const Value out = linear(x, std::move(up), activation);
  std::get<LinearOp>(program_.ops.back()).projections.back().gate = addAffine(x, std::move(gate));
  return out;
}

Value Builder::add(Value left, Value right) {
  require(left.width == right.width, "a residual connection");
  const Value out = newValue(left.width);
  program_.ops.emplace_back(AddOp{left.id, right.id, out.id});
  return out;
}

Value Builder::pointwise(Value x, Pointwise function, std::optional<Value> factor) {
  require(!factor || factor->width == x.width || factor->width == 1, "a gate");
  const Value out = newValue(x.width);
  program_.ops.emplace_back(PointwiseOp{x.id, function, factor ? std::optional(factor->id) : std::nullopt, out.id});
  return out;
}

Value Builder::slice(Value x, int first, int count, int period) {
  if (period == 0) period = x.width;
  require(period > 0 && x.width % period == 0 && first >= 0 && count > 0 && count <= period - first, "a slice");
  const Value out = newValue(int64_t{x.width} / period * count);
  program_.ops.emplace_back(SliceOp{x.id, first, count, period, out.id});
  return out;
}

Value Builder::concat(Value left, Value right) {
  const Value out = newValue(int64_t{left.width} + right.width);
  program_.ops.emplace_back(ConcatOp{left.id, right.id, out.id});
  return out;
}

Value Builder::gather(Value x, std::vector<GatherOp::Source> sources) {
  const Value out = newValue(std::ssize(sources));
  program_.ops.emplace_back(GatherOp{x.id, std::move(sources), out.id});
  return out;
}

Value Builder::conv1d(Value x, const LinearWeights& weights, int taps, int stride, Activation activation) {
  const int64_t channels = taps > 0 ? weights.matrix.cols() / taps : 0;
  require(channels > 0 && taps % 2 == 1 && stride > 0 && x.width % (channels * stride) == 0, "a convolution");
  const int frames = static_cast<int>(x.width / channels);
  const auto convolveAt = [&](int centre) {
    std::vector<GatherOp::Source> sources;
    for (int channel = 0; channel < channels; ++channel) {
      for (int frame = centre - taps / 2; frame <= centre + taps / 2; ++frame) {
        const int row = frame < 0 ? -ceilDiv(-frame, frames) : frame / frames;
        sources.push_back({row, static_cast<int32_t>((frame - row * frames) * channels + channel)});
      }
    }
    return linear(gather(x, std::move(sources)), weights, activation);
  };
  Value out = convolveAt(0);
  for (int centre = stride; centre < frames; centre += stride) out = concat(out, convolveAt(centre));
  return out;
}

Value Builder::convolve(Value x, FrameWindows windows, LinearWeights weights, Activation activation) {
  requireWindows(x, windows);
  const Value out = newValue(weights.matrix.rows() * windows.frames());
  Affine map = addAffine({.width = windows.taps * windows.channels}, std::move(weights));
  program_.ops.emplace_back(
      FrameConvOp{x.id, std::move(windows), {.map = std::move(map), .activation = activation, .out = out.id}});
  return out;
}

Value Builder::filter(Value x, FrameWindows windows, std::vector<float> weights, std::vector<float> bias) {
  requireWindows(x, windows);
  require(!weights.empty() && std::ssize(weights) % (int64_t{windows.taps} * windows.channels) == 0 &&
              (bias.empty() || std::ssize(bias) == windows.channels),
          "a filter");
  const Value out = newValue(int64_t{windows.channels} * windows.frames());
  program_.ops.emplace_back(FrameFilterOp{x.id, std::move(windows), std::move(weights), std::move(bias), out.id});
  return out;
}

Value Builder::scale(Value x, std::vector<float> gains, std::vector<float> shifts) {
  require(!gains.empty(), "a scale");
  FrameWindows own{static_cast<int>(gains.size()), 1, std::vector<int32_t>(x.width / gains.size())};
  std::iota(own.sources.begin(), own.sources.end(), 0);
  return filter(x, std::move(own), std::move(gains), std::move(shifts));
}

Value Builder::snake(Value x, std::vector<float> frequencies, std::vector<float> magnitudes) {
  require(!frequencies.empty() && x.width % frequencies.size() == 0 && magnitudes.size() == frequencies.size(),
          "a snake activation");
  const Value out = newValue(x.width);
  program_.ops.emplace_back(SnakeOp{x.id, std::move(frequencies), std::move(magnitudes), out.id});
  return out;
}

// As one long row, it is padded at its end alone.
void Builder::declareTable(int rows, int width) {
  require(program_.recurrent.empty() && rows > 0 && width > 0 && rows <= (1 << 28) / width, "a table");
  addRecurrent({1, 1, rows * width});
  tableWidth_ = width;
}

Value Builder::lookUp(int first, int count) {
  require(first >= 0 && count <= tableWidth_ - first, "a table");
  const Value out = newValue(count);
  program_.ops.emplace_back(LookUpOp{RecurrentId{0}, tableWidth_, first, out.id});
  return out;
}

Value Builder::mergeRows(Value x, int count) {
  require(count > 0 && count <= kMaxWidth / x.width && (program_.mergedRows == 0 || program_.mergedRows == count),
          "the merging of rows");
  program_.mergedRows = count;
  std::vector<GatherOp::Source> sources;
  for (int row = 1 - count; row <= 0; ++row) {
    for (int channel = 0; channel < x.width; ++channel) sources.push_back({row, channel});
  }
  const Value out = gather(x, std::move(sources));
  program_.values.back().rows = Rows::kOutputs;
  return out;
}

ValueId Builder::anglesFor(const Rope& rope) {
  for (const auto& [known, id] : angles_) {
    if (known == rope) return id;
  }
  const Value out = newValue(2 * std::ssize(rope.frequencies));
  std::vector<int32_t> axes = rope.axes.empty() ? std::vector<int32_t>(rope.frequencies.size()) : rope.axes;
  require(axes.size() == rope.frequencies.size() &&
              std::ranges::all_of(axes, [](int32_t axis) { return axis >= 0 && axis < kRotaryAxes; }),
          "the axes of rope");
  // Angles depend on positions alone. At the front they keep no fusable neighbours apart.
  program_.ops.insert(program_.ops.begin(), AnglesOp{rope.frequencies, std::move(axes), rope.scale, out.id});
  return angles_.emplace_back(rope, out.id).second;
}

Value Builder::rope(Value x, const Rope& rope) {
  const ValueId angles = anglesFor(rope);
  return rotate(x, {this, angles, program_[angles].width}, rope.headDim);
}

Value Builder::rotate(Value x, Value angles, int headDim) {
  require(headDim > 0 && x.width % headDim == 0 && angles.width % 2 == 0 && angles.width <= headDim, "rope");
  const Value out = newValue(x.width);
  program_.ops.emplace_back(RopeOp{x.id, angles.id, headDim, out.id});
  return out;
}

Value Builder::attention(Value queries, Value keys, Value values, AttentionShape shape) {
  return attend(queries, storeKv(keys, values, shape.headDim, shape.window), shape.scale);
}

StateId Builder::storeKv(Value keys, Value values, int headDim, int window) {
  require(headDim > 0 && keys.width % headDim == 0 && keys.width == values.width && window >= 0, "the attention heads");
  const auto state = static_cast<StateId>(program_.states.size());
  program_.states.push_back({keys.width / headDim, headDim, {window}});
  program_.ops.emplace_back(StoreKvOp{keys.id, values.id, state});
  return state;
}

Value Builder::attend(Value queries, StateId state, float scale) {
  require(queries.width % (program_[state].kvHeads * program_[state].headDim) == 0, "the attention heads");
  const Value out = newValue(queries.width);
  program_.ops.emplace_back(AttentionOp{queries.id, state, scale, out.id});
  return out;
}

StateId Builder::crossState(int kvHeads, int headDim, int tokens) {
  require(kvHeads > 0 && headDim > 0 && tokens > 0, "cross-attention");
  program_.states.push_back({kvHeads, headDim, {.cross = tokens}});
  return static_cast<StateId>(program_.states.size() - 1);
}

Value Builder::encoderAttention(Value queries, Value keys, Value values, int headDim, float scale) {
  require(headDim > 0 && queries.width % headDim == 0 && keys.width == queries.width && values.width == queries.width,
          "the attention heads");
  const Value out = newValue(queries.width);
  program_.ops.emplace_back(EncoderAttentionOp{queries.id, keys.id, values.id, headDim, scale, out.id});
  return out;
}

RecurrentId Builder::addRecurrent(RecurrentState state) {
  program_.recurrent.push_back(state);
  return static_cast<RecurrentId>(program_.recurrent.size() - 1);
}

Value Builder::causalConv(Value x, const ConvWeights& weights, Activation activation) {
  const int64_t taps = std::ssize(weights.weights) / x.width;
  require(
      taps * x.width == std::ssize(weights.weights) && (weights.bias.empty() || std::ssize(weights.bias) == x.width),
      "a convolution");
  if (taps < 2 || taps > ConvOp::kMaxTaps) {
    fail(ErrorKind::kUnsupported, "the model has a convolution of {} taps, and 2 to {} work.", taps, ConvOp::kMaxTaps);
  }
  std::vector<float> byTap(weights.weights.size());
  for (size_t i = 0; i < byTap.size(); ++i) byTap[i % taps * x.width + i / taps] = weights.weights[i];
  const Value out = newValue(x.width);
  const RecurrentId state = addRecurrent({1, static_cast<int>(taps) - 1, x.width});
  program_.ops.emplace_back(
      ConvOp{x.id, state, static_cast<int>(taps), std::move(byTap), weights.bias, activation, out.id});
  return out;
}

Value Builder::scan(Value queries, Value keys, Value values, Value steps, std::optional<ValueId> betas, Scan scan) {
  const int heads = scan.heads();
  require(heads == steps.width && scan.keyHeads > 0 && heads % scan.keyHeads == 0 && values.width % heads == 0 &&
              keys.width % scan.keyHeads == 0 && queries.width == keys.width && std::ssize(scan.stepBias) == heads &&
              (scan.skip.empty() || std::ssize(scan.skip) == heads) && scan.minStep <= scan.maxStep,
          "the recurrent heads");
  const Value out = newValue(values.width);
  const RecurrentId state = addRecurrent({heads, keys.width / scan.keyHeads, values.width / heads});
  program_.ops.emplace_back(ScanOp{queries.id, keys.id, values.id, steps.id, betas, state, std::move(scan), out.id});
  return out;
}

Value Builder::stateScan(Value x, Value b, Value c, Value dt, Scan scan) {
  return this->scan(c, b, x, dt, std::nullopt, std::move(scan));
}

Value Builder::deltaRule(Value queries, Value keys, Value values, Value a, Value beta, Scan scan) {
  require(scan.keyHeads > 0 && beta.width == a.width, "the recurrent heads");
  const int size = keys.width / scan.keyHeads;
  const float unit = 1 / std::sqrt(static_cast<float>(size));
  // x / sqrt(sum(x^2) + 1e-6) is an RMS norm with another epsilon and gain.
  const auto toLength = [&](Value x, float length) {
    return norm(x, {Norm::Kind::kRms, 1e-6F / static_cast<float>(size), std::vector(size, length * unit)});
  };
  queries = toLength(queries, unit);
  keys = toLength(keys, 1);
  return this->scan(queries, keys, values, a, beta.id, std::move(scan));
}

Value Builder::experts(Value x, Value routerLogits, const std::vector<ExpertWeights>& experts, int chosen,
                       bool renormalize, Activation activation, Routing routing) {
  const auto oneEach = [&](const std::vector<float>& terms) { return terms.empty() || terms.size() == experts.size(); };
  require(routerLogits.width == std::ssize(experts) && chosen > 0 && chosen <= routerLogits.width &&
              oneEach(routing.selectionBias) && oneEach(routing.scales),
          "the router");
  const Value out = newValue(x.width);
  ExpertsOp op{x.id, routerLogits.id, {}, chosen, renormalize, activation, std::move(routing), out.id};
  const int64_t hidden = experts.front().up.rows();
  // All experts read one input, which none can have arranged, and a GPU needs one type for each of their matrices.
  const auto alike = [](const Matrix& matrix, const Matrix& first) {
    return matrix.forProducts().arrangement() == nullptr && matrix.forProducts().type() == first.forProducts().type();
  };
  const bool keep = std::ranges::all_of(experts, [&, &first = experts.front()](const ExpertWeights& expert) {
    return alike(expert.up, first.up) && alike(expert.down, first.down) &&
           (!expert.gate || alike(*expert.gate, first.gate.value_or(first.up)));
  });
  const auto add = [&](const Matrix& matrix) {
    return addWeight(keep ? matrix.forProducts() : matrix, WeightRole::kMatrix);
  };
  for (const ExpertWeights& expert : experts) {
    if (expert.gate) requireShape(*expert.gate, hidden, x.width);
    requireShape(expert.up, hidden, x.width);
    requireShape(expert.down, x.width, hidden);
    op.experts.push_back(
        {expert.gate ? std::optional(add(*expert.gate)) : std::nullopt, add(expert.up), add(expert.down)});
  }
  program_.ops.emplace_back(std::move(op));
  return out;
}

ExposedId Builder::expose(Value x, Rows rows) {
  program_.exposed.push_back({x.id, rows});
  return static_cast<ExposedId>(program_.exposed.size() - 1);
}

Program Builder::finish(Value logits) {
  if (program_.mergedRows > 0) fail(ErrorKind::kInternal, "only an encoder can merge rows.");
  program_.logits = logits.id;
  fuseLinearOps(program_);
  narrowToOutputRows(program_);
  return takeProgram();
}

Program Builder::finish() {
  program_.logits = kNoValue;
  fuseLinearOps(program_);
  followMergedRows(program_);
  return takeProgram();
}

Program Builder::takeProgram() {
  groupPages(program_);
  weightsByView_.clear();
  angles_.clear();
  tableWidth_ = 0;
  return std::exchange(program_, {});
}

}  // namespace reprise
