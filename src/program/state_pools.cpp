#include "program/state_pools.h"

#include <cstring>

#include "base/error.h"

namespace reprise {
namespace {

void copyBlock(std::span<const std::byte> from, std::span<std::byte> to) {
  if (from.size() != to.size()) fail(ErrorKind::kInternal, "{} bytes of state are not {}.", from.size(), to.size());
  std::memmove(to.data(), from.data(), to.size());
}

}  // namespace

StatePools::StatePools(const StepLimits& limits, std::vector<uint64_t> blockBytes)
    : blockBytes_(std::move(blockBytes)) {
  for (size_t pool = 0; pool < blockBytes_.size(); ++pool) {
    pools_.emplace_back(blockBytes_[pool] * limits.blocksOf(pool), Buffer::Pages::kHuge);
  }
}

std::span<std::byte> StatePools::checkedBlock(int pool, int32_t id) const {
  if (pool < 0 || pool >= std::ssize(pools_) || id < 0 || id * blockBytes_[pool] >= pools_[pool].size()) {
    fail(ErrorKind::kInternal, "pool {} has no block {}.", pool, id);
  }
  return block(pool, id);
}

void HostExecutable::readState(int pool, int32_t block, std::span<std::byte> bytes) {
  copyBlock(pools_.checkedBlock(pool, block), bytes);
}

void HostExecutable::writeState(int pool, int32_t block, std::span<const std::byte> bytes) {
  copyBlock(bytes, pools_.checkedBlock(pool, block));
}

}  // namespace reprise
