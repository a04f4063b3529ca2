#include "models/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "formats/checkpoint.h"
#include "models/family.h"

namespace reprise {
namespace {

using Layout = TensorName::Layout;

constexpr auto kModules = std::to_array<TensorName>({
    {"embed_tokens", "token_embd"},
    {"norm", "output_norm"},
    {"lm_head", "output"},
    {"layers.#.input_layernorm", "blk.#.attn_norm"},
    {"layers.#.self_attn.q_proj", "blk.#.attn_q", Layout::kRotary},
    {"layers.#.self_attn.k_proj", "blk.#.attn_k", Layout::kRotary},
    {"layers.#.self_attn.v_proj", "blk.#.attn_v"},
    {"layers.#.self_attn.o_proj", "blk.#.attn_output"},
    {"layers.#.self_attn.q_norm", "blk.#.attn_q_norm"},
    {"layers.#.self_attn.k_norm", "blk.#.attn_k_norm"},
    {"layers.#.post_attention_layernorm", "blk.#.ffn_norm"},
    {"layers.#.mlp.gate_proj", "blk.#.ffn_gate"},
    {"layers.#.mlp.up_proj", "blk.#.ffn_up"},
    {"layers.#.mlp.down_proj", "blk.#.ffn_down"},
    {"layers.#.mlp.gate", "blk.#.ffn_gate_inp"},
    {"layers.#.mlp.experts.gate_proj", "blk.#.ffn_gate_exps"},
    {"layers.#.mlp.experts.up_proj", "blk.#.ffn_up_exps"},
    {"layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_gate_up_exps"},
    {"layers.#.mlp.experts.down_proj", "blk.#.ffn_down_exps"},
    {"wte", "token_embd"},
    {"wpe", "position_embd"},
    {"ln_f", "output_norm"},
    {"h.#.ln_1", "blk.#.attn_norm"},
    {"h.#.attn.c_attn", "blk.#.attn_qkv", Layout::kConv1d},
    {"h.#.attn.c_proj", "blk.#.attn_output", Layout::kConv1d},
    {"h.#.ln_2", "blk.#.ffn_norm"},
    {"h.#.mlp.c_fc", "blk.#.ffn_up", Layout::kConv1d},
    {"h.#.mlp.c_proj", "blk.#.ffn_down", Layout::kConv1d},
});

// What safetensors put before a path: the class that was saved decides, and a multimodal one nests the language model.
constexpr auto kPrefixes =
    std::to_array<std::string_view>({"model.", "transformer.", "", "model.language_model.", "language_model.model.",
                                     "language_model.", "model.text_model.", "thinker.model.", "thinker."});

bool holds(const Checkpoint& checkpoint, std::string_view name) {
  return checkpoint.tensors.contains(name) || checkpoint.unreadable.contains(name);
}

// Training moves every row of an output projection, so its two ends tell a copy from a matrix of its own.
bool looksLikeCopy(const Tensor& left, const Tensor& right) {
  if (left.type != right.type || left.bytes.size() != right.bytes.size()) return false;
  const size_t sample = std::min<size_t>(left.bytes.size(), 4096);
  return std::ranges::equal(left.bytes.first(sample), right.bytes.first(sample)) &&
         std::ranges::equal(left.bytes.last(sample), right.bytes.last(sample));
}

}  // namespace

int64_t countParameters(std::span<const UsedTensor> tensors) {
  int64_t count = 0;
  for (const UsedTensor& tensor : tensors) {
    for (const Matrix& part : tensor.parts) count += part.rows() * part.cols();
  }
  return count;
}

Weights Weights::operator[](std::string_view child) const {
  Weights inner = *this;
  inner.path_ += fmt::format("{}{}", path_.empty() ? "" : ".", child);
  return inner;
}

Weights Weights::operator[](int layer) const {
  Weights inner = (*this)["#"];
  inner.layer_ = layer;
  return inner;
}

bool Weights::inGguf() const { return checkpoint_->gguf.has_value(); }

// A module that no table lists has one name in both formats.
TensorName Weights::module() const {
  for (const std::span<const TensorName> table :
       {config_->family->tensorNames, std::span<const TensorName>(kModules)}) {
    if (const auto entry = std::ranges::find(table, path_, &TensorName::path); entry != table.end()) return *entry;
  }
  return {path_, path_};
}

std::string Weights::nameOf(std::string_view suffix, bool asInGguf) const {
  std::string name = fmt::format("{}{}", asInGguf ? module().ggufName : path_, suffix);
  if (const size_t mark = name.find('#'); mark != std::string::npos) name.replace(mark, 1, std::to_string(layer_));
  return name;
}

std::string Weights::storedName(std::string_view suffix) const {
  std::string name = nameOf(suffix, inGguf());
  if (std::string full = fmt::format("{}{}", config_->family->tensorPrefix, name); holds(*checkpoint_, full))
    return full;
  for (const std::string_view prefix : kPrefixes) {
    if (std::string full = fmt::format("{}{}", prefix, name); holds(*checkpoint_, full)) return full;
  }
  return name;
}

bool Weights::has(std::string_view suffix) const { return holds(*checkpoint_, storedName(suffix)); }

const Tensor& Weights::tensor(std::string_view suffix, const std::vector<int64_t>& shape) const {
  const Tensor& tensor = checkpoint_->tensor(storedName(suffix));
  // llama.cpp's quantiser drops the outer axes of length 1 that its converter wrote.
  const auto axes = [&](std::span<const int64_t> all) {
    while (inGguf() && !all.empty() && all.front() == 1) all = all.subspan(1);
    return all;
  };
  if (!std::ranges::equal(axes(tensor.shape), axes(shape))) {
    fail(ErrorKind::kInvalidInput,
         "tensor {} in {} has the shape [{}], but the model's settings call for [{}]. Check that they belong together.",
         tensor.name, checkpoint_->path.string(), fmt::join(tensor.shape, ", "), fmt::join(shape, ", "));
  }
  if (inGguf()) refuseSeparateScale();
  return tensor;
}

void Weights::refuseSeparateScale() const {
  if (!has(".scale")) return;
  const std::string scale = fmt::format("{}.scale", module().ggufName);
  const std::span<const TensorName> own = config_->family->tensorNames;
  if (std::ranges::find(own, scale, &TensorName::ggufName) != own.end()) return;
  refuseSetting(fmt::format("tensor {} in {}", storedName(".scale"), checkpoint_->path.string()), "present",
                "weights without a separate scale");
}

bool Weights::hasAdjacentPairs() const {
  return module().layout == Layout::kRotary && config_->family->gguf.adjacentPairs;
}

// Lists a tensor as used, and gives it with its rotary pairs apart.
Matrix Weights::note(std::string_view suffix, Matrix stored, std::vector<int64_t> shape, WeightRole role) const {
  const bool isGguf = inGguf();
  const bool regroup = hasAdjacentPairs();
  const Matrix asGguf = regroup && !isGguf ? stored.withPairsAdjacent(config_->headDim) : stored;
  used_->push_back({nameOf(suffix, true), std::move(shape), {asGguf}, role});
  if (regroup && isGguf) return stored.withPairsSeparated(config_->headDim);
  return stored;
}

Matrix Weights::matrix(int64_t rows, int64_t cols, WeightRole role) const {
  const bool transposed = module().layout == Layout::kConv1d && !checkpoint_->gguf;
  return note(
      ".weight",
      transposed ? Matrix(tensor(".weight", {cols, rows})).transposed() : Matrix(tensor(".weight", {rows, cols})),
      {rows, cols}, role);
}

Matrix Weights::matrix(std::string_view suffix, const std::vector<int64_t>& shape, WeightRole role) const {
  return note(suffix, Matrix(tensor(suffix, shape)), shape, role);
}

std::vector<float> Weights::values(std::string_view suffix, const std::vector<int64_t>& shape) const {
  Tensor column = tensor(suffix, shape);
  if (infoOf(column.type).quantized()) {
    refuseSetting(fmt::format("the type of tensor {} in {}", column.name, checkpoint_->path.string()),
                  infoOf(column.type).name, "F32, F16 or BF16 for norms and biases");
  }
  // A bias is reordered with its matrix's rows, which only a column can be.
  if (hasAdjacentPairs()) column.shape.push_back(1);
  return note(suffix, Matrix(std::move(column)), shape, WeightRole::kExact).readAll();
}

std::vector<float> Weights::gain(int64_t size, float offset) const {
  std::vector<float> gains = values(".weight", {size});
  used_->back().offset = offset;
  for (float& gain : gains) gain += offset;
  return gains;
}

std::vector<float> Weights::bias(int64_t size, bool inConfig) const {
  return inConfig || (checkpoint_->gguf && has(".bias")) ? values(".bias", {size}) : std::vector<float>();
}

LinearWeights Weights::linear(int64_t outputs, int64_t inputs, bool biasInConfig, WeightRole role) const {
  return {matrix(outputs, inputs, role), bias(outputs, biasInConfig), role};
}

// Qwen3-VL was published with each expert transposed. As in transformers, only the shape tells.
Matrix Weights::stackedExpert(std::string_view suffix, int64_t expert, int64_t rows, int64_t cols) const {
  const int64_t count = config_->experts.count;
  const Tensor& stored = checkpoint_->tensor(storedName(suffix));
  if (!inGguf() && rows != cols && stored.shape == std::vector{count, cols, rows}) {
    return Matrix(stored).sliceRows(expert * cols, cols).transposed();
  }
  return Matrix(tensor(suffix, {count, rows, cols})).sliceRows(expert * rows, rows);
}

// Experts come stacked, perhaps with gate and up fused, or in safetensors each with its own tensors.
std::vector<Matrix> Weights::expertMatrices(std::string_view projection, int64_t rows, int64_t cols) const {
  const int64_t count = config_->experts.count;
  const Weights stack = (*this)[projection];
  const Weights fused = (*this)["gate_up_proj"];
  const std::string_view suffix = inGguf() ? ".weight" : "";
  const bool isFused = projection != "down_proj" && fused.has(suffix);
  const auto matrixOf = [&](int64_t expert) {
    if (isFused)
      return fused.stackedExpert(suffix, expert, 2 * rows, cols).sliceRows(projection == "up_proj" ? rows : 0, rows);
    if (inGguf() || stack.has("")) return stack.stackedExpert(suffix, expert, rows, cols);
    return Matrix(tensor(fmt::format(".{}.{}.weight", expert, projection), {rows, cols}));
  };
  std::vector<Matrix> matrices;
  matrices.reserve(count);
  for (int64_t expert = 0; expert < count; ++expert) matrices.push_back(matrixOf(expert));
  used_->push_back({stack.nameOf(".weight", true), {count, rows, cols}, matrices, WeightRole::kMatrix});
  return matrices;
}

// They are the last two tensors that were noted.
void Weights::noteGateAndUpAsFused() const {
  const UsedTensor ups = std::move(used_->back());
  used_->pop_back();
  UsedTensor& fused = used_->back();
  const std::vector<Matrix> gates = std::exchange(fused.parts, {});
  for (size_t index = 0; index < gates.size(); ++index)
    fused.parts.insert(fused.parts.end(), {gates[index], ups.parts[index]});
  fused.name = (*this)["gate_up_proj"].nameOf(".weight", true);
  fused.shape[1] *= 2;
}

std::vector<ExpertWeights> Weights::experts() const {
  const std::vector<Matrix> gates = expertMatrices("gate_proj", config_->experts.hidden, config_->width);
  const std::vector<Matrix> ups = expertMatrices("up_proj", config_->experts.hidden, config_->width);
  if (config_->family->gguf.fusedExperts) noteGateAndUpAsFused();
  const std::vector<Matrix> downs = expertMatrices("down_proj", config_->width, config_->experts.hidden);
  std::vector<ExpertWeights> experts;
  experts.reserve(gates.size());
  for (size_t index = 0; index < gates.size(); ++index) experts.push_back({gates[index], ups[index], downs[index]});
  return experts;
}

Matrix Weights::embeddings() const {
  // Of two tied tensors, a file may have kept either.
  const Weights head = Weights(*checkpoint_, *config_, *used_)["lm_head"];
  const Weights& holder = config_->tiedEmbeddings && !has(".weight") && head.has(".weight") ? head : *this;
  const std::vector<int64_t> shape = {config_->vocabulary, config_->width};
  return note(".weight", Matrix(holder.tensor(".weight", shape)), shape, WeightRole::kVocabulary);
}

Matrix Weights::outputProjection(const Matrix& embeddings) const {
  // Many tied checkpoints store the matrix twice. If the two differ, transformers uses both, whatever the config says.
  const bool tied =
      config_->tiedEmbeddings &&
      (!has(".weight") || looksLikeCopy(tensor(".weight", embeddings.tensor().shape), embeddings.tensor()));
  return tied ? embeddings : matrix(config_->vocabulary, config_->width, WeightRole::kVocabulary);
}

}  // namespace reprise
