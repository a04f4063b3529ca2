#include "models/adapter_targets.h"

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>
#include <utility>

#include "base/numbers.h"
#include "formats/checkpoint.h"
#include "models/families/qwen3_5_config.h"
#include "models/family.h"
#include "reprise/error.h"

namespace reprise {
namespace {

// The class that was trained decides which of these wrap the language model.
constexpr auto kWrappers =
    std::to_array<std::string_view>({"model", "language_model", "text_model", "transformer", "backbone"});

// The aliasing pointer names no file, and keeps the values alive.
Matrix ownedMatrix(std::vector<float> values, const Matrix& like) {
  const auto owner = std::make_shared<const std::vector<float>>(std::move(values));
  return Matrix({like.tensor().name,
                 DType::kF32,
                 {like.rows(), like.cols()},
                 std::as_bytes(std::span(*owner)),
                 std::shared_ptr<const MappedFile>(owner, nullptr)});
}

// Qwen3.5's GGUF has the value heads cycle over the key heads, where transformers has those of one key head together.
// They are the last `heads * headSize` of every `period` elements.
Matrix withCyclingHeads(const Matrix& matrix, const Qwen35Config& own, int64_t headSize, int64_t period) {
  const std::vector<float> grouped = matrix.readAll();
  std::vector<float> cycling = grouped;
  for (int64_t start = period - own.valueHeads * headSize; start < std::ssize(grouped); start += period) {
    for (int head = 0; head < own.valueHeads; ++head) {
      const int source = head % own.keyHeads * (own.valueHeads / own.keyHeads) + head / own.keyHeads;
      std::copy_n(&grouped[start + source * headSize], headSize, &cycling[start + head * headSize]);
    }
  }
  return ownedMatrix(std::move(cycling), matrix);
}

LowRank inQwen35GgufOrder(std::string_view path, LowRank update, const Qwen35Config& own) {
  const int64_t rank = update.up.cols();
  const int64_t elements = update.up.rows() * rank;
  if (path == "linear_attn.out_proj") {
    update.down = withCyclingHeads(update.down, own, own.valueDim, update.down.cols());
  } else if (path == "linear_attn.in_proj_qkv" || path == "linear_attn.in_proj_z") {
    update.up = withCyclingHeads(update.up, own, own.valueDim * rank, elements);
  } else if (path == "linear_attn.in_proj_a" || path == "linear_attn.in_proj_b") {
    update.up = withCyclingHeads(update.up, own, rank, elements);
  }
  return update;
}

// A GGUF's converter reorders some channels in ways that the model can run with, so nothing else undoes them.
LowRank inGgufOrder(std::string_view path, LowRank update, const Config& config) {
  if (const auto* own = std::any_cast<Qwen35Config>(&config.own))
    return inQwen35GgufOrder(path, std::move(update), *own);
  // Nemotron-H's have their rotary pairs side by side, although it rotates nothing.
  if ((path == "mixer.q_proj" || path == "mixer.k_proj") && config.headDim % 2 == 0) {
    update.up = ownedMatrix(update.up.withPairsAdjacent(config.headDim).readAll(), update.up);
  }
  return update;
}

// One of two projections that a GGUF of Qwen3.5 may store as one matrix.
std::vector<Matrix> joinedQwen35Matrix(const Weights& layer, std::string_view path, int64_t cols,
                                       const Qwen35Config& own) {
  struct Pair {
    std::array<std::string, 2> names;
    std::array<int64_t, 2> rows;
  };
  const int64_t values = int64_t{own.valueHeads} * own.valueDim;
  for (const auto& [names, rows] :
       {Pair{{"in_proj_qkv", "in_proj_z"}, {int64_t{2} * own.keyHeads * own.keyDim + values, values}},
        Pair{{"in_proj_b", "in_proj_a"}, {own.valueHeads, own.valueHeads}}}) {
    const Weights joined = layer["linear_attn"][names[0] + "+" + names[1]];
    for (const int part : {0, 1}) {
      if (path != "linear_attn." + names[part] || !joined.has(".weight")) continue;
      return {joined.matrix(rows[0] + rows[1], cols).sliceRows(part * rows[0], rows[part])};
    }
  }
  return {};
}

}  // namespace

AdapterTargets::AdapterTargets(const Checkpoint& checkpoint, const Program& program)
    : checkpoint_(checkpoint), program_(program), config_(readConfig(checkpoint)) {
  for (const Op& op : program.ops) {
    const auto* linear = std::get_if<LinearOp>(&op);
    if (linear == nullptr) continue;
    for (const Projection& projection : linear->projections) {
      linear_.insert(projection.map.weight);
      if (projection.gate) linear_.insert(projection.gate->weight);
      if (program[projection.out].width == program.vocabularySize()) output_ = projection.map.weight;
    }
  }
}

AdapterTargets::Module AdapterTargets::parse(std::string_view name) {
  const auto head = [&] { return name.substr(0, name.find('.')); };
  const auto dropHead = [&] { name.remove_prefix(std::min(head().size() + 1, name.size())); };
  while (std::ranges::count(kWrappers, head()) > 0) dropHead();
  Module whole{Weights(checkpoint_, config_, used_), std::string(name)};
  const std::string_view stack = head();
  dropHead();
  const std::optional<int> layer = parseAll<int>(head());
  if (!layer) return whole;
  dropHead();
  return {whole.scope[stack][*layer], std::string(name)};
}

// Weights throws where a matrix is missing or has another shape.
std::vector<Matrix> AdapterTargets::storedMatricesOf(const Module& module, int64_t rows, int64_t cols) const {
  const auto& [scope, path] = module;
  // It may be tied to the embeddings, and then has no tensor of its own.
  if (path == "lm_head") return {program_[output_].source};
  if (const auto* own = std::any_cast<Qwen35Config>(&config_.own)) {
    if (std::vector<Matrix> part = joinedQwen35Matrix(scope, path, cols, *own); !part.empty()) return part;
  }
  // Granite's, which a GGUF lays out as Llama's.
  if (scope.inGguf()) {
    const Weights mlp = scope[config_.experts.count > 0 ? "shared_mlp" : "mlp"];
    if (path == "shared_mlp.input_linear") {
      return {mlp["gate_proj"].matrix(rows / 2, cols), mlp["up_proj"].matrix(rows / 2, cols)};
    }
    if (path == "shared_mlp.output_linear") return {mlp["down_proj"].matrix(rows, cols)};
    if (path == "block_sparse_moe.router.layer") return {scope["mlp.gate"].matrix(rows, cols)};
  }
  return {scope[path].matrix(rows, cols)};
}

// The matrices whose rows, one after another, are the module's. None where the model has no such module of this shape.
std::vector<Matrix> AdapterTargets::matricesOf(const Module& module, int64_t rows, int64_t cols) const {
  try {
    std::vector<Matrix> matrices = storedMatricesOf(module, rows, cols);
    for (const Matrix& matrix : matrices) rows -= matrix.rows();
    if (rows == 0 && matrices.front().cols() == cols) return matrices;
    return {};
  } catch (const Error& /*error*/) {
    return {};
  }
}

Adapter AdapterTargets::place(std::string_view name, const LowRank& given) {
  const Module module = parse(name);
  const std::vector<Matrix> matrices = matricesOf(module, given.up.rows(), given.down.cols());
  if (matrices.empty()) return {};
  const LowRank update = module.scope.inGguf() ? inGgufOrder(module.path, given, config_) : given;

  Adapter placed;
  int64_t done = 0;
  for (const Matrix& matrix : matrices) {
    Matrix rest = matrix.forProducts();
    const Matrix down = update.down.forInputOf(rest);
    // The family has taken the matrix whole, or cut it into slices.
    for (int64_t left = rest.rows(); left > 0;) {
      const auto next = std::ranges::find_if(linear_, [&](WeightId id) {
        const Matrix& source = program_[id].source;
        if (source.tensor().bytes.data() != rest.tensor().bytes.data() || source.rows() > left) return false;
        return source.describeView() ==
               (source.rows() == left ? rest : rest.sliceRows(0, source.rows())).describeView();
      });
      if (next == linear_.end()) return {};
      const int64_t rows = program_[*next].source.rows();
      placed[*next] = {down, update.up.sliceRows(done, rows), update.scale};
      done += rows;
      left -= rows;
      if (left > 0) rest = rest.sliceRows(rows, left);
    }
  }
  return placed;
}

bool AdapterTargets::holds(std::string_view name, const Matrix& copy) {
  const std::vector<Matrix> matrices = matricesOf(parse(name), copy.rows(), copy.cols());
  if (matrices.size() != 1) return false;
  const Matrix& own = matrices.front();
  // Relative to a row's length: above what 16 bits or 4 lose, and far below a row that was set anew.
  const float tolerance = infoOf(own.type()).quantized() ? 0.25F : 0.01F;
  const Matrix other = copy.forInputOf(own);
  std::vector<float> ours(copy.cols());
  std::vector<float> theirs(copy.cols());
  const auto squares = [](const std::vector<float>& x) {
    return std::inner_product(x.begin(), x.end(), x.begin(), 0.0F);
  };
  for (int64_t row = 0; row < copy.rows(); ++row) {
    own.readRow(row, ours);
    other.readRow(row, theirs);
    std::ranges::transform(ours, theirs, theirs.begin(), std::minus());
    const bool near = squares(theirs) <= tolerance * tolerance * squares(ours) + 1e-8F;
    if (!near) return false;
  }
  if (own.tensor().file) own.tensor().file->release();
  return true;
}

}  // namespace reprise
