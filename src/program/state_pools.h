#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "program/backend.h"

namespace reprise {

// The state of an Executable that computes in host memory. A block is one piece, so an unused one takes no room.
class StatePools {
 public:
  // `blockBytes` is as MemoryNeed::perBlock.
  StatePools(const StepLimits& limits, std::vector<uint64_t> blockBytes);

  std::span<std::byte> block(int pool, int32_t id) const {
    return {pools_[pool].data() + static_cast<size_t>(id) * blockBytes_[pool], static_cast<size_t>(blockBytes_[pool])};
  }
  // Throws where there is no such block.
  std::span<std::byte> checkedBlock(int pool, int32_t id) const;

 private:
  std::vector<uint64_t> blockBytes_;
  std::vector<Buffer> pools_;
};

class HostExecutable : public Executable {
 public:
  void copyState(int pool, int32_t from, int32_t to) final { writeState(pool, to, pools_.checkedBlock(pool, from)); }
  void readState(int pool, int32_t block, std::span<std::byte> bytes) final;
  void writeState(int pool, int32_t block, std::span<const std::byte> bytes) final;
  void touchState(int pool, int32_t block) final { faultIn(pools_.checkedBlock(pool, block)); }

 protected:
  explicit HostExecutable(StatePools pools) : pools_(std::move(pools)) {}
  const StatePools& pools() const { return pools_; }

 private:
  StatePools pools_;
};

}  // namespace reprise
