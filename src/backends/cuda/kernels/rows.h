#pragma once

#include "backends/cuda/kernels/step.h"
#include "backends/cuda/kernels/weights.h"
#include "backends/cuda/launch.h"
#include "program/ops.h"

// Kernels whose rows are independent and cheap. A grid's x is the row.
namespace reprise::cuda {

inline constexpr int kRowThreads = 128;
inline constexpr int kElementsPerBlock = 4 * kRowThreads;

// Each formula gives one element of a row, as the op of the same name says.
namespace formula {

struct Copy {  // from the row of the same token
  View in;
};
struct Features {
  View in;
  View features;
  bool add;
};
struct Arrange {
  View in;
  const int32_t* sources;  // either may be null
  const float* scales;
};
struct Add {
  View left;
  View right;
};
struct Pointwise {
  View in;
  reprise::Pointwise function;
  View factor;  // may be null
  bool oneFactor;
};
struct Slice {
  View in;
  int first;
  int count;
  int period;
};
struct Concat {
  View left;
  View right;
  int leftWidth;
};
struct Gather {
  View in;
  const GatherOp::Source* sources;
};
struct Angles {
  const float* frequencies;
  const int32_t* axes;
  int count;
  float scale;
};
struct Rope {
  View in;
  View angles;
  int pairs;
  int headDim;
};
// The weighted sum of a row's experts, in the order in which it chose them.
struct Mixture {
  View results;  // by slot
  const int* slots;
  const float* weights;
  int chosen;
};

}  // namespace formula

// The grid's y counts kElementsPerBlock.
template <class Formula>
struct ElementArgs {
  StepView step;
  RowSet rows;
  View out;
  int width;
  Formula formula;
};
template <class Formula>
Kernel<ElementArgs<Formula>> elementKernel();

// A thread for each slice.
struct EmbedArgs {
  StepView step;
  Format format;
  const std::byte* const* pieces;  // of the table
  int pieceChannels;
  int width;
  bool byPosition;
  View out;
};
Kernel<EmbedArgs> embedKernel();

// Both arrays can be read up to a multiple of 4 floats.
struct NormTerms {
  const float* gain = nullptr;  // null for no norm
  const float* bias = nullptr;
  float epsilon = 0;
  bool centred = false;
};

// For runs shorter than a row, such as heads: a warp for each. Whole rows are PrepareArgs' work.
struct RunNormArgs {
  RowSet rows;
  View in;
  View out;
  int runs;
  int length;
  int gainSize;
  NormTerms norm;
};
Kernel<RunNormArgs> runNormKernel();

}  // namespace reprise::cuda
