#pragma once

#include "backends/cuda/kernels/rows.h"

// Every kernel for a matrix product adds in one order, which K alone sets. The slices are cut into at most 16 equal
// segments. Within a segment they are added in ascending order, each as an exact integer sum or, for floats, column by
// column. Then the segments are added from left to right.
namespace reprise::cuda {

inline constexpr int kSegments = 16;
inline constexpr int kLinearThreads = kSegments * kPanelChannels;

constexpr int slicesPerSegment(int slices) { return (slices + kSegments - 1) / kSegments; }

// A slice of an input row at 8 bits. Quads q and q + 4 are neighbours, as a tensor core's lane takes them.
struct alignas(16) InputCodes {
  uint32_t words[kSliceColumns / 4];
};
struct alignas(8) InputScale {
  float scale;
  int16_t sums[2];  // of each half's codes
};

// The rows that a product reads, before their norm.
struct RawInput {
  View rows;
  int columns = 0;
  NormTerms norm;
  const int* sources = nullptr;  // for experts, the row that each slot reads
};

// The same after it, with null for a form that is not needed.
struct PreparedInput {
  View floats;  // padded with zeros to whole slices, as far as the stride allows
  InputCodes* codes = nullptr;
  InputScale* scales = nullptr;
};

// A block for each row.
struct PrepareArgs {
  const int* count;
  RawInput in;
  PreparedInput out;
};
Kernel<PrepareArgs> prepareKernel();

// What one adapter adds to one matrix, in fp32. Its scale is part of `up`.
struct Factors {
  const float* down = nullptr;  // [rank][column], padded to whole slices
  const float* up = nullptr;    // [rank][channel]
  int rank = 0;
  int channels = 0;
};

// For all matrices of one linear op.
struct Adaptation {
  const StepRow* tokens = nullptr;
  const Factors* factors = nullptr;  // [adapter][matrix]; null where no adapter changes the op
  int matrices = 0;
  int maxRank = 0;
  View reduced;  // a row is [matrix][maxRank]
};

// down * x. The grid is rows, ranks by a warp each, and matrices.
struct ReduceArgs {
  RowSet rows;
  View in;
  int slices;
  Adaptation adaptation;
};
Kernel<ReduceArgs> reduceKernel();

struct AffineArgs {
  const std::byte* weights = nullptr;
  const std::byte* const* experts = nullptr;  // in its place, each expert's
  const float* bias = nullptr;
  int matrix = 0;  // in the Adaptation

  constexpr bool exists() const { return weights != nullptr || experts != nullptr; }
};

// A Projection, or the channels of it that lie in one piece of memory.
struct ProjectionArgs {
  AffineArgs map;
  AffineArgs gate;
  View gateValues;  // in place of a gate whose type is not the map's, and which has run before
  View residual;
  View out;
  int firstChannel = 0;
  int channels = 0;
  Activation activation = Activation::kNone;

  constexpr int panels() const { return (channels + kPanelChannels - 1) / kPanelChannels; }
};

// Consecutive rows that one block multiplies by one expert's weights.
struct RowRun {
  int first = 0;
  int count = 0;
  int expert = 0;
};

enum class Product {
  kVector,   // dp4a on one row, which each block normalises and quantises for itself
  kVectors,  // dp4a on up to eight
  kTiles,    // tensor cores on 64
};
inline constexpr int kMaxVectorSlices = 512;  // what kVector has room for
inline constexpr int kTileRows = 64;
inline constexpr int kTilePanels = 8;

constexpr int rowsPerBlock(Product product) {
  return product == Product::kVector ? 1 : product == Product::kVectors ? 8 : kTileRows;
}

// A task is one panel and its gate's, or a tile's panels.
constexpr int tasksOf(const ProjectionArgs& projection, Product product) {
  const int panels = product != Product::kTiles ? 1 : projection.gate.exists() ? kTilePanels / 2 : kTilePanels;
  return (projection.panels() + panels - 1) / panels;
}

// The grid's x is the run of rows, so that blocks with the same weights run together. Its y is the task, and for the
// vector kernels may be fewer than the tasks.
struct LinearArgs {
  static constexpr int kMaxProjections = 3;

  Format format;
  RowSet rows;
  const RowRun* runs = nullptr;  // null for all rows in order
  RawInput raw;
  PreparedInput prepared;
  Adaptation adaptation;
  ProjectionArgs projections[kMaxProjections];
  int tasks = 0;
};
Kernel<LinearArgs> linearKernel(const Format& format, Product product);

}  // namespace reprise::cuda
