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

  // Null for no values.
  template <class T>
  const T* upload(Stream& stream, std::span<const T> values) {
    std::byte* place = allocate(values.size_bytes());
    stream.upload(place, values.data(), values.size_bytes());
    return reinterpret_cast<const T*>(place);
  }

 private:
  int device_;
  std::vector<DeviceBuffer> pieces_;
  std::span<std::byte> free_;
};

// For kernels: block b starts at pieces[b >> shift] + (b & ((1 << shift) - 1)) * blockBytes.
struct PoolView {
  std::byte* const* pieces = nullptr;
  int shift = 0;
  size_t blockBytes = 0;
};

// Pages or slots, zeroed, in pieces of at most `pieceBytes` or one block.
class DevicePool {
 public:
  DevicePool(Stream& stream, size_t blockBytes, int blocks, size_t pieceBytes = kPieceBytes);

  // Throws for a block that it does not have.
  std::byte* operator[](int32_t block) const;
  size_t blockBytes() const { return view_.blockBytes; }
  const PoolView& view() const { return view_; }

 private:
  int blocks_;
  std::vector<DeviceBuffer> pieces_;
  DeviceBuffer table_;
  PoolView view_;
};

}  // namespace reprise::cuda
