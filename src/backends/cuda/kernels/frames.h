#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cuda/kernels/rows.h"

// The formulas for signals.
namespace reprise::cuda {

inline constexpr int32_t kNoFrame = INT32_MIN;

// FrameWindows on a value.
struct Windows {
  View in;
  int inputFrames;  // of a row
  int outputFrames;
  int channels;
  int taps;
  const int32_t* sources;
  bool repeatsEdges;
};

// Each formula's elements are those of a row of the op's output, but for Unfold's.
namespace formula {

// Writes each window of the row as a row of its own, for a matrix product. Its elements are a window's.
struct Unfold {
  Windows windows;
  int* count;  // of all windows of the step
};
// Puts the product's rows side by side again.
struct Fold {
  View products;
  int frames;
  int channels;
  View residual;  // may be null
};
struct Filter {
  Windows windows;
  const float* weights;
  const float* bias;  // may be null
  int phases;
};
struct Snake {
  View in;
  const float* frequencies;
  const float* magnitudes;
  int channels;
};
struct LookUp {
  size_t tableOffset;  // in a slot
  int tableWidth;
  int first;
};

}  // namespace formula

// The grid's x is the window, and its y counts kUnfoldThreads elements.
inline constexpr int kUnfoldThreads = 256;
Kernel<ElementArgs<formula::Unfold>> unfoldKernel();

}  // namespace reprise::cuda
