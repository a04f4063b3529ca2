#pragma once

#include <cstddef>
#include <vector>

#include "backends/cpu/kv_layout.h"
#include "program/state_layout.h"
#include "program/state_pools.h"

namespace reprise::cpu {

// Finds a layer's state in the pools. Its part of a page is [head][keys, values][tile]. Its part of a slot holds its
// matrices with rows padded to a cache line, in an order that is up to its op.
class States {
 public:
  States(const Program& program, const StepLimits& limits, const StatePools& pools);

  static StateLayout layoutOf(const Program& program, const StepLimits& limits);
  static KvTile tileOf(const AttentionState& state, const StepLimits& limits);
  static int paddedColumns(const RecurrentState& state) { return roundUp(state.columns, 16); }

  struct Place {
    std::byte* keys;
    std::byte* values;
  };
  // The tile that holds a position.
  Place find(StateId state, int head, const PageId* pages, int position) const {
    const Layer& layer = layers_[static_cast<size_t>(state)];
    std::byte* page = pools_.block(layer.group, static_cast<int32_t>(pages[position >> pageShift_])).data();
    std::byte* keys = page + layout_[state] + 2 * head * layer.headBytes +
                      (position & (pageSize_ - 1)) / kTileTokens * layer.tileBytes;
    return {keys, keys + layer.headBytes};
  }

  float* find(RecurrentId state, SlotId slot) const {
    return reinterpret_cast<float*>(pools_.block(recurrentPool_, static_cast<int32_t>(slot)).data() + layout_[state]);
  }

 private:
  struct Layer {
    int group;
    size_t headBytes;  // of the keys alone
    size_t tileBytes;
  };

  const StatePools& pools_;
  StateLayout layout_;
  int pageSize_;
  int pageShift_;
  int recurrentPool_;
  std::vector<Layer> layers_;
};

}  // namespace reprise::cpu
