#pragma once

#include <cstddef>
#include <vector>

#include "backends/cuda/kernels/linear.h"
#include "backends/cuda/placer.h"
#include "program/backend.h"

namespace reprise::cuda {

// A matrix on the device, as kernels/weights.h lays it out.
struct PackedMatrix {
  DType type = DType::kF32;
  int channels = 0;
  int columns = 0;
  int pieceChannels = 0;  // in each piece but the last
  std::vector<std::byte*> pieces;
};

// The host holds only a few megabytes of a matrix at a time.
inline constexpr size_t kPackingBytes = size_t{16} << 20;

// One for each of the Program's weights. No piece exceeds `pieceBytes`, unless it is one tile's panels or an expert's.
std::vector<PackedMatrix> packWeights(const Program& program, Placer& placer, size_t pieceBytes,
                                      const LoadProgress& progress);

Factors packFactors(const LowRank& update, Placer& placer);

}  // namespace reprise::cuda
