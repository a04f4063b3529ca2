#pragma once

#include <cstddef>
#include <vector>

#include "backends/cpu/kv_layout.h"
#include "base/buffer.h"
#include "program/program.h"

namespace reprise::cpu {

// The pool of attention state. A page is [layer][head][keys, values][tile], in one piece, so that an unused page takes
// no memory.
class KvPages {
 public:
  KvPages(const Program& program, const StepLimits& limits);

  static size_t pageBytes(const Program& program, const StepLimits& limits);
  static KvTile tileOf(const AttentionState& state, const StepLimits& limits);

  struct Place {
    std::byte* keys;
    std::byte* values;
  };
  // The tile that holds a position.
  Place find(StateId state, int head, const PageId* pages, int position) const {
    const Layer& layer = layers_[static_cast<size_t>(state)];
    std::byte* keys = pool_.data() + static_cast<size_t>(pages[position >> pageShift_]) * pageBytes_ + layer.offset +
                      2 * head * layer.headBytes + (position & (pageSize_ - 1)) / kTileTokens * layer.tileBytes;
    return {keys, keys + layer.headBytes};
  }

 private:
  struct Layer {
    size_t offset;
    size_t headBytes;  // of the keys alone
    size_t tileBytes;
  };

  int pageSize_;
  int pageShift_;
  size_t pageBytes_;
  std::vector<Layer> layers_;
  Buffer pool_;
};

}  // namespace reprise::cpu
