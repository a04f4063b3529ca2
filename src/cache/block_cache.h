#pragma once

#include <optional>
#include <vector>

#include "cache/block_index.h"
#include "cache/block_pool.h"
#include "cache/cache_layout.h"
#include "cache/prefix_tree.h"

namespace reprise {

struct BlockRef {
  int pool = 0;
  int id = 0;
};

// The blocks in memory. It keeps the pools, the tree and the planners' indexes in step, and evicts.
//
// Every node has its pages of full attention, since those go only with a leaf. Whoever holds a block also holds those
// pages for the block's node and all before it. So no block is unreachable, and any that is not held can be evicted.
class BlockCache {
 public:
  // `layout` must outlive it. `lower` may be null.
  BlockCache(const CacheLayout& layout, const LowerTier* lower);

  BlockPool& pool(int pool) { return pools_[pool]; }
  const BlockPool& pool(int pool) const { return pools_[pool]; }
  Block& operator[](BlockRef ref) { return pools_[ref.pool][ref.id]; }
  PrefixTree& tree() { return tree_; }
  const PrefixTree& tree() const { return tree_; }
  const BlockIndex& index() const { return index_; }
  const CacheRecordStore& records() const { return records_; }
  DraftPathIndex& draftPaths() { return draftPaths_; }
  const DraftPathIndex& draftPaths() const { return draftPaths_; }

  // Whether memory has a snapshot of that prefix, with what a draft head needs there.
  bool hasDraftCheckpoint(const BlockHash& exactPrefixDigest) const;

  // A private block, for which it may evict. The pool must have one available.
  int take(int pool);
  // Likewise for state that is only nice to have, if what it would evict is no more likely to be wanted.
  std::optional<int> takeSpare(int pool, Standing standing);

  void hold(BlockRef ref) { pools_[ref.pool].hold(ref.id); }
  void release(BlockRef ref);
  void release(PrefixNode& node);

  // Publishes a private block as its node's. The first publisher wins: the caller's hold passes to the block returned.
  int publish(PrefixNode& node, BlockRef ref);
  // Removes a published block that is not held, and the nodes that it alone kept.
  void discard(BlockRef ref, Loss loss);
  // Does what decode steps must not: enlarges the index, and evicts until the tree is within its capacity, which only a
  // model with no full attention can outgrow.
  void tidy();

 private:
  bool evictOne(int pool);
  void detach(PrefixNode& node, int pool);
  void prune(PrefixNode* node, Loss loss);

  const CacheLayout& layout_;
  std::vector<BlockPool> pools_;
  PrefixTree tree_;
  BlockIndex index_;
  DraftPathIndex draftPaths_;
  CacheRecordStore records_;
};

}  // namespace reprise
