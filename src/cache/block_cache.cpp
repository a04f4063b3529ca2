#include "cache/block_cache.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"

namespace reprise {
namespace {

// The index takes its memory at once, so it is sized for what is cached, and this many pages that decode may add.
constexpr size_t kIndexHeadroom = 8192;

size_t indexRoom(size_t entries, size_t most) {
  return std::min(most, std::max(entries, kIndexHeadroom) + kIndexHeadroom);
}

std::vector<WindowGroup> windowsOf(const CacheLayout& layout) {
  std::vector<WindowGroup> windows(layout.groups.size());
  std::ranges::transform(layout.groups, windows.begin(), &CacheLayout::Group::window);
  return windows;
}

}  // namespace

BlockCache::BlockCache(const CacheLayout& layout, const LowerTier* lower)
    : layout_(layout),
      tree_(layout.pageSize, layout.poolCount(), maxPrefixNodes(layout)),
      index_(windowsOf(layout), lower),
      draftPaths_(lower),
      records_(index_, layout.slots) {
  for (int pool = 0; pool < layout.poolCount(); ++pool) pools_.emplace_back(layout.blocksOf(pool), layout.keepOf(pool));
  tidy();
}

bool BlockCache::hasDraftCheckpoint(const BlockHash& exactPrefixDigest) const {
  const std::optional<SnapshotId> snapshot = records_.findInMemory(exactPrefixDigest);
  return snapshot && pools_[layout_.slotPool()][static_cast<int>(*snapshot)].node->hasDraftCheckpoint;
}

int BlockCache::take(int pool) {
  if (!pools_[pool].hasRoom()) evictOne(pool);
  if (pools_[pool].freeCount() == 0) fail(ErrorKind::kInternal, "a cache pool has run out.");
  return pools_[pool].takeFree();
}

std::optional<int> BlockCache::takeSpare(int pool, Standing standing) {
  if (!pools_[pool].hasSpareFor(standing)) return std::nullopt;
  return take(pool);
}

void BlockCache::release(BlockRef ref) {
  BlockPool& pool = pools_[ref.pool];
  if (!pool.unhold(ref.id)) return;
  const Block& block = pool[ref.id];
  if (block.node == nullptr) {
    pool.free(ref.id);
  } else if (block.orphaned) {
    discard(ref, Loss::kNotKept);
  } else if (!layout_.isGlobal(ref.pool) || block.node->isLeaf()) {
    pool.offer(ref.id);
  }
}

void BlockCache::release(PrefixNode& node) {
  --node.holds;
  prune(&node, Loss::kNotKept);
}

int BlockCache::publish(PrefixNode& node, BlockRef ref) {
  if (const int first = node.blocks[ref.pool]; first != kNoBlock) {
    hold({ref.pool, first});
    release(ref);
    return first;
  }
  node.blocks[ref.pool] = ref.id;
  Block& block = (*this)[ref];
  block.node = &node;
  block.order = node.length;
  if (ref.pool == layout_.slotPool()) {
    records_.insert({{node.length, node.hash}, SnapshotId{ref.id}}, node.parent->hash);
  } else if (ref.pool == layout_.draftPool()) {
    draftPaths_.insert(node.hash);
    records_.insertDraftPage(node.hash, PageId{ref.id});
    // A record is useless past its first gap.
    block.order = -node.length;
  } else {
    index_.insert(ref.pool, node.hash, PageId{ref.id});
    // Every window needs the sinks, so they go last.
    const bool sink = node.parent->length / layout_.pageSize < layout_.groups[ref.pool].window.sinkPages;
    if (sink) block.order = std::numeric_limits<int>::max();
  }
  pools_[ref.pool].tick();
  return ref.id;
}

void BlockCache::discard(BlockRef ref, Loss loss) {
  PrefixNode& node = *(*this)[ref].node;
  detach(node, ref.pool);
  // A partial node serves one length, and needs all its blocks for that.
  bool whole = layout_.isGlobal(ref.pool) || node.length % layout_.pageSize != 0;
  for (int pool = 0; pool < layout_.poolCount(); ++pool) {
    if (node.blocks[pool] != kNoBlock && pools_[pool][node.blocks[pool]].holds > 0) whole = false;
  }
  for (int pool = 0; whole && pool < layout_.poolCount(); ++pool) {
    if (node.blocks[pool] != kNoBlock) detach(node, pool);
  }
  prune(&node, loss);
}

void BlockCache::tidy() {
  for (int pool = 0; pool < layout_.poolCount(); ++pool) {
    while (tree_.overfull() && evictOne(pool)) continue;
  }
  tree_.tidy();
  for (int group = 0; group < layout_.groupCount(); ++group) {
    index_.reserve(group, indexRoom(index_.size(group), layout_.blocksOf(group)));
  }
  if (!layout_.hasDraft()) return;
  draftPaths_.reserve(indexRoom(draftPaths_.size(), maxPrefixNodes(layout_)));
  records_.reserveDraftPages(indexRoom(records_.draftPageCount(), layout_.draft.pages));
}

bool BlockCache::evictOne(int pool) {
  const std::optional<int> victim = pools_[pool].victim();
  if (victim) discard({pool, *victim}, Loss::kEvicted);
  return victim.has_value();
}

void BlockCache::detach(PrefixNode& node, int pool) {
  if (pool == layout_.slotPool()) {
    records_.erase(node.hash);
    node.hasDraftCheckpoint = false;
  } else if (pool == layout_.draftPool()) {
    draftPaths_.erase(node.hash);
    records_.eraseDraftPage(node.hash);
  } else {
    index_.erase(pool, node.hash);
  }
  pools_[pool].free(std::exchange(node.blocks[pool], kNoBlock));
}

void BlockCache::prune(PrefixNode* node, Loss loss) {
  const auto bare = [&] { return std::ranges::count(node->blocks, kNoBlock) == layout_.poolCount(); };
  while (node != nullptr && node->isLeaf() && node->holds == 0 && bare()) {
    if (node->length == layout_.pageSize) draftPaths_.erase(node->hash);
    tree_.remember(node->hash, loss);
    tree_.remove(*std::exchange(node, node->parent));
  }
  if (node == nullptr || !node->isLeaf()) return;
  for (int pool = 0; pool < layout_.groupCount(); ++pool) {
    const int id = node->blocks[pool];
    if (id != kNoBlock && pools_[pool][id].holds == 0) pools_[pool].offer(id);
  }
}

}  // namespace reprise
