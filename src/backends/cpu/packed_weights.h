#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "backends/cpu/panels.h"
#include "base/buffer.h"
#include "base/thread_pool.h"
#include "program/backend.h"

namespace reprise::cpu {

// All of a Program's matrices as panels, in one block: mapped from the weight cache, or packed now.
class PackedWeights {
 public:
  PackedWeights(const Program& program, ThreadPool& pool, const std::filesystem::path& cacheFolder,
                const LoadProgress& progress);

  static size_t bytes(const Program& program);
  // How much of the model's own files is resident at a time while packing.
  static size_t packingBytes(const Program& program);

  const PackedMatrix& operator[](WeightId id) const { return matrices_[static_cast<size_t>(id)]; }

 private:
  std::vector<PackedMatrix> matrices_;
  std::unique_ptr<MappedFile> cached_;
  Buffer packed_;
};

}  // namespace reprise::cpu
