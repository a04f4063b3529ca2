#include "backends/cpu/states.h"

#include <algorithm>
#include <bit>
#include <span>

namespace reprise::cpu {
namespace {

// Attention reads the same place in many pages at once. At a round stride, those places crowd into few cache sets.
constexpr uint64_t kPagePadding = uint64_t{17} * 64;
constexpr uint64_t kSmallestPaddedPage = uint64_t{256} << 10;

size_t headBytes(const KvTile& tile, int pageSize) { return tile.bytes() * (pageSize / tile.tokens); }

}  // namespace

KvTile States::tileOf(const AttentionState& state, const StepLimits& limits) {
  return {limits.kv, state.headDim, std::min(limits.pageSize, kTileTokens)};
}

StateLayout States::layoutOf(const Program& program, const StepLimits& limits) {
  StateLayout layout(
      program,
      [&](const AttentionState& state) {
        return 2 * headBytes(tileOf(state, limits), limits.pageSize) * state.kvHeads;
      },
      [](const RecurrentState& state) { return sizeof(float) * state.matrices * state.rows * paddedColumns(state); });
  for (uint64_t& bytes : std::span(layout.blockBytes).first(program.pageGroups.size())) {
    if (bytes >= kSmallestPaddedPage && bytes % 1024 == 0) bytes += kPagePadding;
  }
  return layout;
}

States::States(const Program& program, const StepLimits& limits, const StatePools& pools)
    : pools_(pools),
      layout_(layoutOf(program, limits)),
      pageSize_(limits.pageSize),
      pageShift_(std::countr_zero(static_cast<unsigned>(limits.pageSize))),
      recurrentPool_(program.recurrentPool()) {
  for (const AttentionState& state : program.states) {
    const KvTile tile = tileOf(state, limits);
    layers_.push_back({state.group, headBytes(tile, pageSize_), tile.bytes()});
  }
}

}  // namespace reprise::cpu
