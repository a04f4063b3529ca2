#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "models/config.h"
#include "models/weights.h"
#include "program/program.h"

namespace reprise {

// Finds where the modules of a model, as transformers names and shapes them, went in its Program. They may have been
// split, and in a GGUF also renamed, joined and reordered.
class AdapterTargets {
 public:
  // Both are borrowed.
  AdapterTargets(const Checkpoint& checkpoint, const Program& program);

  // The update for each of the weights that the module became. Empty unless all of it is in linear ops.
  Adapter place(std::string_view module, const LowRank& update);

  // Whether the module's matrix in the model is this one, but for rounding.
  bool holds(std::string_view module, const Matrix& copy);

 private:
  // A module's path within its layer, or within the model.
  struct Module {
    Weights scope;
    std::string path;
  };

  Module parse(std::string_view name);
  std::vector<Matrix> matricesOf(const Module& module, int64_t rows, int64_t cols) const;
  std::vector<Matrix> storedMatricesOf(const Module& module, int64_t rows, int64_t cols) const;

  const Checkpoint& checkpoint_;
  const Program& program_;
  Config config_;
  std::vector<UsedTensor> used_;
  std::set<WeightId> linear_;
  WeightId output_{};
};

}  // namespace reprise
