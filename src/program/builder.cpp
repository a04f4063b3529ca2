#include "program/builder.h"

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

}  // namespace

Value operator+(Value left, Value right) { return left.builder->add(left, right); }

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

Value Builder::embed(const Matrix& table, WeightRole role, EmbedOp::Key key) {
  const Value out = newValue(table.cols());
  program_.ops.emplace_back(EmbedOp{addWeight(table, role), key, out.id});
  return out;
}

Value Builder::embedTokens(const Matrix& table) { return embed(table, WeightRole::kVocabulary, EmbedOp::Key::kToken); }

Value Builder::embedPositions(const Matrix& table) { return embed(table, WeightRole::kExact, EmbedOp::Key::kPosition); }

Value Builder::norm(Value x, Norm norm) {
  const size_t size = norm.gain.size();
  require(size > 0 && x.width % size == 0 && (norm.bias.empty() || norm.bias.size() == size), "a norm");
  const Value out = newValue(x.width);
  program_.ops.emplace_back(NormOp{x.id, std::move(norm), out.id});
  return out;
}

Value Builder::linear(Value x, LinearWeights weights, Activation activation) {
  const Value out = newValue(weights.matrix.rows());
  Projection projection{.map = addAffine(x, std::move(weights)), .activation = activation, .out = out.id};
  program_.ops.emplace_back(LinearOp{x.id, std::nullopt, {std::move(projection)}});
  return out;
}

Value Builder::gatedLinear(Value x, LinearWeights gate, LinearWeights up, Activation activation) {
  requireShape(gate.matrix, up.matrix.rows(), x.width);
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

ValueId Builder::anglesFor(const Rope& rope) {
  for (const auto& [known, id] : angles_) {
    if (known == rope) return id;
  }
  const Value out = newValue(2 * std::ssize(rope.frequencies));
  // Angles depend on positions alone. At the front they keep no fusable neighbours apart.
  program_.ops.insert(program_.ops.begin(), AnglesOp{rope.frequencies, rope.scale, out.id});
  return angles_.emplace_back(rope, out.id).second;
}

Value Builder::rope(Value x, const Rope& rope) {
  require(rope.headDim > 0 && x.width % rope.headDim == 0 && 2 * std::ssize(rope.frequencies) <= rope.headDim, "rope");
  const ValueId angles = anglesFor(rope);
  const Value out = newValue(x.width);
  program_.ops.emplace_back(RopeOp{x.id, angles, rope.headDim, out.id});
  return out;
}

Value Builder::attention(Value queries, Value keys, Value values, AttentionShape shape) {
  require(shape.headDim > 0 && keys.width % shape.headDim == 0 && keys.width == values.width &&
              queries.width % keys.width == 0 && shape.window >= 0,
          "the attention heads");
  const auto state = static_cast<StateId>(program_.states.size());
  program_.states.push_back({keys.width / shape.headDim, shape.headDim, shape.window});
  const Value out = newValue(queries.width);
  program_.ops.emplace_back(StoreKvOp{keys.id, values.id, state});
  program_.ops.emplace_back(AttentionOp{queries.id, state, shape.scale, out.id});
  return out;
}

Value Builder::experts(Value x, Value routerLogits, const std::vector<ExpertWeights>& experts, int chosen,
                       bool renormalize, Activation activation) {
  require(routerLogits.width == std::ssize(experts) && chosen > 0 && chosen <= routerLogits.width, "the router");
  const Value out = newValue(x.width);
  ExpertsOp op{x.id, routerLogits.id, {}, chosen, renormalize, activation, out.id};
  const int64_t hidden = experts.front().up.rows();
  for (const ExpertWeights& expert : experts) {
    requireShape(expert.gate, hidden, x.width);
    requireShape(expert.up, hidden, x.width);
    requireShape(expert.down, x.width, hidden);
    op.experts.push_back({addWeight(expert.gate, WeightRole::kMatrix), addWeight(expert.up, WeightRole::kMatrix),
                          addWeight(expert.down, WeightRole::kMatrix)});
  }
  program_.ops.emplace_back(std::move(op));
  return out;
}

Program Builder::finish(Value logits) {
  program_.logits = logits.id;
  fuseLinearOps(program_);
  narrowToOutputRows(program_);
  weightsByView_.clear();
  angles_.clear();
  return std::exchange(program_, {});
}

}  // namespace reprise
