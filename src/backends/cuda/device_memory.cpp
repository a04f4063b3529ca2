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
constexpr size_t kLargestShared = kSharedPieceBytes / 16;

}  // namespace

std::byte* DeviceHeap::allocate(size_t bytes) {
  if (bytes == 0) return nullptr;
  bytes = roundUp(bytes, kAlignment);
  if (bytes > kLargestShared) return pieces_.emplace_back(device_, bytes).data();
  if (bytes > free_.size()) free_ = {pieces_.emplace_back(device_, kSharedPieceBytes).data(), kSharedPieceBytes};
  return std::exchange(free_, free_.subspan(bytes)).data();
}

DevicePool::DevicePool(Stream& stream, size_t blockBytes, int blocks, size_t pieceBytes) : blocks_(blocks) {
  const size_t perPiece = std::bit_floor(std::max<size_t>(pieceBytes / std::max<size_t>(blockBytes, 1), 1));
  std::vector<std::byte*> starts;
  for (size_t first = 0; first < static_cast<size_t>(blocks); first += perPiece) {
    const DeviceBuffer& piece = pieces_.emplace_back(stream.device(), std::min(perPiece, blocks - first) * blockBytes);
    stream.zero(piece.data(), piece.size());
    starts.push_back(piece.data());
  }
  table_ = DeviceBuffer(stream.device(), starts.size() * sizeof(std::byte*));
  stream.upload(table_.data(), starts.data(), table_.size());
  view_ = {table_.as<std::byte*>(), std::countr_zero(perPiece), blockBytes};
}

std::byte* DevicePool::operator[](int32_t block) const {
  if (block < 0 || block >= blocks_) fail(ErrorKind::kInternal, "a pool of {} has no block {}.", blocks_, block);
  return pieces_[block >> view_.shift].data() + (block & ((1 << view_.shift) - 1)) * view_.blockBytes;
}

}  // namespace reprise::cuda
