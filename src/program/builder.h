#pragma once

#include <map>
#include <string>
#include <vector>

#include "program/precision.h"
#include "program/program.h"

namespace reprise {

class Builder;

// An activation while a Program is being written.
struct Value {
  Builder* builder = nullptr;
  ValueId id{};
  int width = 0;
};
Value operator+(Value left, Value right);

struct LinearWeights {
  Matrix matrix;
  std::vector<float> bias;  // may be empty
  WeightRole role = WeightRole::kMatrix;
};

struct ExpertWeights {
  Matrix gate;
  Matrix up;
  Matrix down;
};

struct Rope {
  int headDim = 0;
  std::vector<float> frequencies;  // radians per position, one for each rotated pair
  float scale = 1;                 // on the cosines and sines
  bool operator==(const Rope&) const = default;
};

struct AttentionShape {
  int headDim = 0;
  float scale = 1;  // on the scores
  int window = 0;   // as in AttentionState
};

// Writes a Program, one plain step at a time; `finish` does the fusing. Shapes that do not fit throw.
class Builder {
 public:
  explicit Builder(Precision precision) : precision_(precision) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Value embedTokens(const Matrix& table);
  Value embedPositions(const Matrix& table);
  Value norm(Value x, Norm norm);
  Value linear(Value x, LinearWeights weights, Activation activation = Activation::kNone);
  // activation(gate(x)) * up(x)
  Value gatedLinear(Value x, LinearWeights gate, LinearWeights up, Activation activation);
  Value add(Value left, Value right);
  Value rope(Value x, const Rope& rope);
  // Declares the layer's state. The counts of heads follow from the widths.
  Value attention(Value queries, Value keys, Value values, AttentionShape shape);
  Value experts(Value x, Value routerLogits, const std::vector<ExpertWeights>& experts, int chosen, bool renormalize,
                Activation activation);

  // Ends the program. The builder is empty afterwards.
  Program finish(Value logits);

 private:
  Value newValue(int64_t width);
  WeightId addWeight(const Matrix& matrix, WeightRole role);
  Affine addAffine(Value x, LinearWeights weights);
  Value embed(const Matrix& table, WeightRole role, EmbedOp::Key key);
  ValueId anglesFor(const Rope& rope);

  Precision precision_;
  Program program_;
  std::map<std::string, WeightId> weightsByView_;  // so that tied matrices are held once
  std::vector<std::pair<Rope, ValueId>> angles_;
};

}  // namespace reprise
