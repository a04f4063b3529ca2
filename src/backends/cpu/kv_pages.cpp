#include "backends/cpu/kv_pages.h"

#include <algorithm>
#include <bit>

namespace reprise::cpu {
namespace {

size_t headBytes(const KvTile& tile, int pageSize) { return tile.bytes() * (pageSize / tile.tokens); }

}  // namespace

KvTile KvPages::tileOf(const AttentionState& state, const StepLimits& limits) {
  return {limits.kv, state.headDim, std::min(limits.pageSize, kTileTokens)};
}

size_t KvPages::pageBytes(const Program& program, const StepLimits& limits) {
  size_t bytes = 0;
  for (const AttentionState& state : program.states) {
    bytes += 2 * headBytes(tileOf(state, limits), limits.pageSize) * state.kvHeads;
  }
  return bytes;
}

KvPages::KvPages(const Program& program, const StepLimits& limits)
    : pageSize_(limits.pageSize),
      pageShift_(std::countr_zero(static_cast<unsigned>(limits.pageSize))),
      pageBytes_(pageBytes(program, limits)),
      pool_(pageBytes_ * limits.pages, Buffer::Pages::kHuge) {
  size_t offset = 0;
  for (const AttentionState& state : program.states) {
    const KvTile tile = tileOf(state, limits);
    layers_.push_back({offset, headBytes(tile, pageSize_), tile.bytes()});
    offset += 2 * layers_.back().headBytes * state.kvHeads;
  }
}

}  // namespace reprise::cpu
