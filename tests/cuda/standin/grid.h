#pragma once

#include <compare>
#include <optional>
#include <set>
#include <string_view>

#include "backends/cuda/launch.h"

namespace reprise::cuda::standin {

// Runs a kernel to its end, one block after another. A block's threads are fibers. Each warp runs alone from one
// barrier to the next, and each lane alone from one shuffle to the next, which is as far apart as a card could let them
// drift. A launch that a card would refuse, a misaligned load, and threads that wait in different places end the
// process.
void runGrid(const Launch& launch);

// Of the blocks of a grid, the warps of a block and the lanes of a warp.
enum class Order { kAscending, kDescending, kShuffled };

// A __syncthreads() in the source.
struct Barrier {
  std::string_view file;
  int line = 0;
  auto operator<=>(const Barrier&) const = default;
};

// While it lives, it sets how grids run and notes the barriers that they reach.
struct Schedule {
  explicit Schedule(Order inOrder, std::optional<Barrier> without = std::nullopt);
  ~Schedule();
  Schedule(const Schedule&) = delete;
  Schedule& operator=(const Schedule&) = delete;

  Order order;
  std::optional<Barrier> removed;
  std::set<Barrier> reached;
};

}  // namespace reprise::cuda::standin
