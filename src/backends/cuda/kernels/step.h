#pragma once

#include <cstddef>
#include <cstdint>

#include "program/step.h"

// A step as kernels read it. All that differs between steps lies in device memory, at fixed addresses. A grid is sized
// for an upper bound and its spare blocks leave at once, so one graph replays any step within its bounds.
namespace reprise::cuda {

// Rows of fp32. Each starts on 16 bytes and can be read up to a multiple of 4 floats.
struct View {
  float* data = nullptr;
  int stride = 0;

  constexpr float* operator[](int row) const { return data + static_cast<ptrdiff_t>(row) * stride; }
};

struct StepCounts {
  int rows = 0;
  int outputs = 0;
  int sequences = 0;
};

struct StepRow {
  int token = 0;
  int position = 0;
  int sequence = 0;
  int adapter = -1;
  int rotary[kRotaryAxes] = {};
  int features = -1;              // a row of the step's features
  std::byte* snapshot = nullptr;  // the slot that takes the recurrent state after this row
};

struct StepSequence {
  int firstRow = 0;
  int rowCount = 0;
  std::byte* slot = nullptr;
};

struct StepView {
  const StepCounts* counts = nullptr;
  const StepRow* rows = nullptr;
  const StepSequence* sequences = nullptr;
};

// The rows of one value: of all tokens, or of the outputs.
struct RowSet {
  const int* count = nullptr;
  const int* tokens = nullptr;  // null where each row is the token of its own number

  constexpr int tokenOf(int row) const { return tokens == nullptr ? row : tokens[row]; }
};

}  // namespace reprise::cuda
