#pragma once

#include <string>
#include <vector>

#include "program/program.h"
#include "program/step.h"

namespace reprise {

// The least work that an op needs, on any back end: the weights and state that it must read once, at their stored
// size, and its multiply-adds, each counted as two operations.
struct OpCost {
  std::string name;  // the same for like ops of different layers
  double bytes = 0;
  double int8Ops = 0;
  double fp32Ops = 0;
};

// One entry for each op of the program.
std::vector<OpCost> costOfStep(const Program& program, const StepInputs& inputs, KvType kv);

// `times` products of `rows` rows with a matrix of channels x columns.
struct MatrixProduct {
  int rows = 0;
  int channels = 0;
  int columns = 0;
  int times = 1;
};

// Adds a step's matrix products, with those of one op as one, and like ones counted together.
void countProducts(const Program& program, const StepInputs& inputs, std::vector<MatrixProduct>& products);

}  // namespace reprise
