#pragma once

#include "backends/cuda/kernels/rows.h"

// A grid's x is the sequence. State advances token by token, in fp32.
namespace reprise::cuda {

inline constexpr int kConvThreads = 128;

// A block for each 32 channels. The state is [tap][channel].
struct ConvArgs {
  StepView step;
  size_t stateOffset;  // in a slot
  View in;
  View out;
  int channels;
  int taps;
  const float* weights;
  const float* bias;  // may be null
  Activation activation;
};
Kernel<ConvArgs> convKernel();

// Eight lanes hold one column of a head's matrix in their registers, in quads of 32 rows. The grid's y is the head, and
// its z counts kScanColumns. The state is [head][z][quad][thread][4], padded with zeros.
inline constexpr int kScanThreads = 128;
inline constexpr int kScanLanes = 8;
inline constexpr int kScanColumns = kScanThreads / kScanLanes;
inline constexpr int kMaxScanKeyDim = 256;

constexpr int scanQuadsOf(int keyDim) { return keyDim <= 32 ? 1 : keyDim <= 64 ? 2 : keyDim <= 128 ? 4 : 8; }

struct ScanHead {
  int keyHead;
  float rate;
  float stepBias;
  float skip;
};

struct ScanArgs {
  StepView step;
  size_t stateOffset;
  View queries;
  View keys;
  View values;
  View steps;
  View betas;  // null but in the delta rule
  View out;
  const ScanHead* heads;
  int keyDim;
  int valueDim;
  float minStep;
  float maxStep;
};
Kernel<ScanArgs> scanKernel(int keyDim);

}  // namespace reprise::cuda
