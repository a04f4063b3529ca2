#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/cuda/runtime.h"

namespace reprise::cuda {

// A Jetson refuses large single allocations long before its memory is full.
inline constexpr size_t kPieceBytes = size_t{256} << 20;

// Memory for things that live as long as the heap, such as weights. Small ones share an allocation, and a large one
// has its own, so that no allocation is much larger than the largest thing.
class DeviceHeap {
 public:
  static constexpr size_t kAlignment = 256;

  explicit DeviceHeap(int device) : device_(device) {}

  std::byte* allocate(size_t bytes);

 private:
  int device_;
  std::vector<DeviceBuffer> pieces_;
  std::span<std::byte> free_;
};

// Pages or slots, zeroed, in pieces of at most `pieceBytes` or one block.
class DevicePool {
 public:
  DevicePool(Stream& stream, size_t blockBytes, int blocks, size_t pieceBytes);

  // Throws for a block that it does not have.
  std::byte* operator[](int32_t block) const;
  size_t blockBytes() const { return blockBytes_; }

 private:
  int blocks_;
  size_t blockBytes_;
  int shift_;  // from a block to its piece
  std::vector<DeviceBuffer> pieces_;
};

}  // namespace reprise::cuda
