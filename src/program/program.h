#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "formats/matrix.h"
#include "program/ops.h"
#include "program/step.h"

namespace reprise {

// An fp32 activation.
struct ValueInfo {
  int width = 0;
  Rows rows = Rows::kTokens;
};

struct Weight {
  Matrix source;
  DType type = DType::kF32;  // what the back end computes with
};

// What one attention layer keeps of every token.
struct AttentionState {
  int kvHeads = 0;
  int headDim = 0;
  Reach reach;
  int group = 0;  // in Program::pageGroups
};

// What one recurrent op keeps of a sequence, however long: some matrices of fp32.
struct RecurrentState {
  int matrices = 0;
  int rows = 0;
  int columns = 0;
};

// A value that the caller reads after a step.
struct Exposed {
  ValueId value{};
  Rows rows = Rows::kTokens;
};

// What LoRA adds to a matrix W: W x becomes W x + scale * up (down x).
struct LowRank {
  Matrix down;
  Matrix up;
  float scale = 1;
};
// It changes the linear ops that use these weights, and neither embeddings nor experts.
using Adapter = std::map<WeightId, LowRank>;

// A model as a flat list of ops. It names no device, and every value is written once.
struct Program {
  std::vector<Op> ops;
  std::vector<ValueInfo> values;
  std::vector<Weight> weights;
  std::vector<AttentionState> states;
  // Layers with the same reach share their pages, so that window pages can go while global ones stay. Global is first.
  std::vector<Reach> pageGroups;
  std::vector<RecurrentState> recurrent;
  ValueId logits{};  // kNoValue in an encoder
  std::vector<int> inputWidths;
  std::vector<Exposed> exposed;
  std::vector<Adapter> adapters;
  int featureWidth = 0;  // of what StepInputs::setFeatures takes
  int mergedRows = 0;    // where an encoder merges rows, it has an output for each this many

  const ValueInfo& operator[](ValueId id) const { return values[static_cast<size_t>(id)]; }
  const Weight& operator[](WeightId id) const { return weights[static_cast<size_t>(id)]; }
  const AttentionState& operator[](StateId id) const { return states[static_cast<size_t>(id)]; }
  const RecurrentState& operator[](RecurrentId id) const { return recurrent[static_cast<size_t>(id)]; }
  const Exposed& operator[](ExposedId id) const { return exposed[static_cast<size_t>(id)]; }
  const Adapter& operator[](AdapterId id) const { return adapters[static_cast<size_t>(id)]; }

  // The pools of state are the page groups and then, in a model with recurrent layers, this one.
  int recurrentPool() const { return static_cast<int>(pageGroups.size()); }

  ValueId addValue(ValueInfo info) {
    values.push_back(info);
    return static_cast<ValueId>(values.size() - 1);
  }
  Rows rowsOf(const Op& op) const {
    const Operands<const ValueId> operands = operandsOf(op);
    return operands.writes.empty() ? Rows::kTokens : (*this)[*operands.writes.front()].rows;
  }
  int vocabularySize() const { return logits == kNoValue ? 0 : (*this)[logits].width; }
};

}  // namespace reprise
