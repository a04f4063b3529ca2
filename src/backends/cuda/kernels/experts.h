#pragma once

#include "backends/cuda/kernels/linear.h"

// A row's choices are numbered row * chosen + rank. Each gets a slot, which is its row in the experts' products.
namespace reprise::cuda {

inline constexpr int kMaxExperts = 2048;

// A warp for each row.
struct ChooseArgs {
  const int* rows;
  View logits;
  int experts;
  int chosen;
  bool sigmoid;
  bool renormalize;
  const float* selectionBias;  // these two may be null
  const float* scales;
  int* choiceExperts;
  float* choiceWeights;
};
Kernel<ChooseArgs> chooseKernel();

// One block, which gives each expert's choices consecutive slots and cuts them into runs.
struct AssignArgs {
  const int* rows;
  int experts;
  int chosen;
  const int* choiceExperts;
  int runLength;
  int maxRuns;  // those that are left over get no rows
  int* slotCount;
  int* choiceSlots;
  int* slotRows;
  RowRun* runs;
};
Kernel<AssignArgs> assignKernel();

}  // namespace reprise::cuda
