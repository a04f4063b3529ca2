#pragma once

#include <cstddef>
#include <memory>

#include "backends/cuda/device_memory.h"
#include "program/backend.h"

namespace reprise {

struct CudaOptions {
  int device = 0;
  bool graphs = true;
  size_t pieceBytes = cuda::kPieceBytes;  // the largest allocation for weights and state
};

// Throws where there is no driver or no such device. Each Executable has a stream of its own.
std::unique_ptr<Backend> makeCudaBackend(const CudaOptions& options);

}  // namespace reprise
