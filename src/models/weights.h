#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/matrix.h"
#include "models/config.h"
#include "program/builder.h"

namespace reprise {

// A module's Hugging Face name and its name in a GGUF, with '#' for the layer.
struct TensorName {
  enum class Layout {
    kPlain,
    kRotary,  // a GGUF may store its rows with the rotary pairs side by side
    kConv1d,  // safetensors store it transposed
  };
  std::string_view path;
  std::string_view ggufName;
  Layout layout = Layout::kPlain;
};

// A tensor that the model reads, as a GGUF would store it.
struct UsedTensor {
  std::string name;
  std::vector<int64_t> shape;
  std::vector<Matrix> parts;  // their rows, one after another, are its elements
  WeightRole role = WeightRole::kExact;
  float offset = 0;  // on each element of a norm's gain
};

int64_t countParameters(std::span<const UsedTensor> tensors);

// A module of a checkpoint under its Hugging Face name, such as model["layers"][3]["self_attn.q_proj"], whichever way
// the file names and lays it out. Every read checks the tensor's shape, and is noted in the list of used tensors.
class Weights {
 public:
  // The whole model. All three are borrowed.
  Weights(const Checkpoint& checkpoint, const Config& config, std::vector<UsedTensor>& used)
      : checkpoint_(&checkpoint), config_(&config), used_(&used) {}

  Weights operator[](std::string_view child) const;
  Weights operator[](int layer) const;

  int layer() const { return layer_; }
  // Converters change more than names: they fold constants in, and reorder and reshape tensors.
  bool inGguf() const;
  // A suffix is ".weight", ".bias", or "" where the module's name is the tensor's.
  bool has(std::string_view suffix) const;

  // Any tensor, in the shape that this format stores it in.
  std::vector<float> values(std::string_view suffix, const std::vector<int64_t>& shape) const;
  Matrix matrix(std::string_view suffix, const std::vector<int64_t>& shape, WeightRole role) const;

  Matrix matrix(int64_t rows, int64_t cols, WeightRole role = WeightRole::kMatrix) const;
  std::vector<float> gain(int64_t size, float offset = 0) const;
  // Empty where the config has none. A GGUF has those that it stores.
  std::vector<float> bias(int64_t size, bool inConfig) const;
  LinearWeights linear(int64_t outputs, int64_t inputs, bool biasInConfig, WeightRole role = WeightRole::kMatrix) const;
  std::vector<ExpertWeights> experts() const;
  // Each expert's gate_proj, up_proj or down_proj.
  std::vector<Matrix> expertMatrices(std::string_view projection, int64_t rows, int64_t cols) const;

  // The token embeddings, and the output projection, which may be the same matrix.
  Matrix embeddings() const;
  Matrix outputProjection(const Matrix& embeddings) const;

 private:
  std::string nameOf(std::string_view suffix, bool asInGguf) const;
  std::string storedName(std::string_view suffix) const;
  TensorName module() const;
  void refuseSeparateScale() const;
  const Tensor& tensor(std::string_view suffix, const std::vector<int64_t>& shape) const;
  Matrix stackedExpert(std::string_view suffix, int64_t expert, int64_t rows, int64_t cols) const;
  void noteGateAndUpAsFused() const;
  bool hasAdjacentPairs() const;
  Matrix note(std::string_view suffix, Matrix stored, std::vector<int64_t> shape, WeightRole role) const;

  const Checkpoint* checkpoint_;
  const Config* config_;
  std::vector<UsedTensor>* used_;
  std::string path_;  // with '#' for the layer
  int layer_ = 0;
};

}  // namespace reprise
