#include "cache/cache_layout.h"

#include <algorithm>

#include "base/numbers.h"
#include "cache/prefix_tree.h"

namespace reprise {
namespace {

// Where every layer has a window, pages go while the nodes that lead to later ones stay.
constexpr size_t kNodesPerPage = 4;
// A block's record, its places in the heap, the free list and the ghosts, and up to four places in two hash tables.
constexpr size_t kTableBytesPerBlock = 640;

}  // namespace

bool CacheLayout::hasWindows() const {
  return std::ranges::any_of(groups, [](const Group& group) { return group.window.window > 0; });
}

CacheLayout::Group CacheLayout::asGroup(int pool) const {
  if (pool == slotPool()) return {{}, slots, slotBytes};
  return pool == draftPool() ? Group{{}, draft.pages, draft.pageBytes, draft.keep} : groups[pool];
}

int CacheLayout::peakBlocks(int pool, int length, int run) const {
  return pool == slotPool() ? 1 : peakPages(asGroup(pool).window, length, run, pageSize);
}

int peakPages(const WindowGroup& group, int length, int maxRun, int pageSize) {
  const int all = ceilDiv(length, pageSize);
  if (group.window == 0) return all;
  // The run's first token sees window - 1 earlier ones, and the earliest may be the last of its page.
  const int64_t seen = ceilDiv(int64_t{group.window} + maxRun - 2, pageSize) + 1;
  return static_cast<int>(std::min<int64_t>(all, group.sinkPages + seen));
}

size_t bookkeepingBytesPerPage(int pageSize, int groupCount) {
  return kTableBytesPerBlock + kNodesPerPage * PrefixTree::bytesPerNode(pageSize, groupCount + 1);
}

size_t bookkeepingBytesPerSlot(int pageSize, int groupCount, int context) {
  // Without attention, nothing but the snapshot pays for the nodes that lead to it.
  const size_t nodes = groupCount == 0 ? ceilDiv(context, pageSize) : 0;
  return kTableBytesPerBlock + nodes * PrefixTree::bytesPerNode(pageSize, 1);
}

size_t draftBytesPerSlot(const CacheLayout::Draft& draft) { return 2 * draft.pageBytes + draft.hiddenRowBytes; }

size_t maxPrefixNodes(const CacheLayout& layout) {
  const size_t longestPath = ceilDiv(layout.context, layout.pageSize);
  size_t nodes = layout.groups.empty() ? layout.slots * (longestPath + 1) : longestPath;
  for (const CacheLayout::Group& group : layout.groups) nodes += kNodesPerPage * group.pages;
  return nodes + kNodesPerPage * layout.draft.pages;
}

}  // namespace reprise
