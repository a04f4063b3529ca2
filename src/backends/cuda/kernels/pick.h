#pragma once

#include "backends/cuda/launch.h"
#include "program/token_picker.h"

namespace reprise::cuda {

inline constexpr int kPickThreads = 512;

struct RowOrder {
  int output;
  PickOrder order;
};

// A block for each order.
struct PickArgs {
  const float* logits;
  int stride;
  int vocabularySize;
  const RowOrder* orders;
  Picked* picks;  // by output
};

Kernel<PickArgs> pickKernel();

}  // namespace reprise::cuda
