#include "backends/cuda/device_memory.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"

namespace reprise::cuda {
namespace {

// The driver's own unit.
constexpr size_t kSharedPieceBytes = size_t{2} << 20;
#ifdef __SANITIZE_ADDRESS__
constexpr size_t kLargestShared = 0;  // it sees only the ends of whole allocations
#else
constexpr size_t kLargestShared = kSharedPieceBytes / 16;
#endif

}  // namespace

std::byte* DeviceHeap::allocate(size_t bytes) {
  bytes = roundUp(bytes, kAlignment);
  if (bytes > kLargestShared) return pieces_.emplace_back(device_, bytes).data();
  if (bytes > free_.size()) free_ = {pieces_.emplace_back(device_, kSharedPieceBytes).data(), kSharedPieceBytes};
  return std::exchange(free_, free_.subspan(bytes)).data();
}

DevicePool::DevicePool(Stream& stream, size_t blockBytes, int blocks, size_t pieceBytes)
    : blocks_(blocks),
      blockBytes_(blockBytes),
      shift_(std::countr_zero(std::bit_floor(std::max<size_t>(pieceBytes / std::max<size_t>(blockBytes, 1), 1)))) {
  const size_t perPiece = size_t{1} << shift_;
  for (size_t first = 0; first < static_cast<size_t>(blocks); first += perPiece) {
    const DeviceBuffer& piece = pieces_.emplace_back(stream.device(), std::min(perPiece, blocks - first) * blockBytes);
    stream.zero(piece.data(), piece.size());
  }
}

std::byte* DevicePool::operator[](int32_t block) const {
  if (block < 0 || block >= blocks_) fail(ErrorKind::kInternal, "a pool of {} has no block {}.", blocks_, block);
  return pieces_[block >> shift_].data() + (block & ((1 << shift_) - 1)) * blockBytes_;
}

}  // namespace reprise::cuda
