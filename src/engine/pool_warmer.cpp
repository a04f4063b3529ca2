#include "engine/pool_warmer.h"

#include <algorithm>

#include "base/numbers.h"

namespace reprise {
namespace {

constexpr int64_t kMostTokens = 2048;
// A request's own slot, and the snapshots of an ordinary turn.
constexpr int kSlots = 4;
// A copy of the prompt's partial page, and one for a somewhat longer request.
constexpr int kExtraPages = 2;

}  // namespace

PoolWarmer::PoolWarmer(const ContextCacheManager& cache, const CacheLayout& layout, ExecutableStorage& storage)
    : cache_(cache), layout_(layout), storage_(storage), pools_(layout.poolCount()) {}

void PoolWarmer::expect(int64_t tokens) {
  const int pages = ceilDiv(static_cast<int>(std::min(tokens, kMostTokens)), layout_.pageSize) + kExtraPages;
  for (int pool = 0; pool < layout_.poolCount(); ++pool) {
    const FreshBlocks fresh = cache_.freshBlocks(pool);
    const int wanted = (pool == layout_.slotPool() ? kSlots : pages) - fresh.warm;
    pools_[pool] = {std::max(pools_[pool].next, fresh.first), fresh.first + std::clamp(wanted, 0, fresh.count)};
  }
}

bool PoolWarmer::done() const {
  return std::ranges::all_of(pools_, [](const Range& range) { return range.next >= range.end; });
}

void PoolWarmer::touchNext() {
  for (int pool = 0; pool < layout_.poolCount(); ++pool) {
    if (pools_[pool].next < pools_[pool].end) return storage_.touch(pool, pools_[pool].next++);
  }
}

}  // namespace reprise
