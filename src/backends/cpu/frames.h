#pragma once

#include <cstddef>

#include "formats/dtype.h"

// What the ops on frames ask of an instruction set. A window is a pointer for each tap, so no input is ever copied.
namespace reprise {
struct Program;
}

namespace reprise::cpu {

// products[frame][channel] = window . weights[channel], for a run of panels of floats.
struct FrameProductArgs {
  DType type;
  const std::byte* panels;
  int panelCount;
  int taps;
  int channels;                 // of an input frame
  const float* const* windows;  // [frame][tap]
  int frames;
  float* products;
};

// Some output frames of one row of a FrameFilterOp.
struct FrameFilterArgs {
  const float* weights;
  const float* bias;  // may be null
  int phases;
  int firstPhase;
  int taps;
  int channels;
  const float* const* windows;
  int frames;
  float* out;
};

struct FrameKernels {
  void (*multiply)(const FrameProductArgs&);
  void (*filter)(const FrameFilterArgs&);
  void (*snake)(const float* frequencies, const float* magnitudes, int channels, const float* in, float* out,
                int width);
};

// For each thread.
size_t frameScratchBytes(const Program& program);

}  // namespace reprise::cpu
