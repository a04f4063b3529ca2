#include <algorithm>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "cache/cache_state.h"
#include "cache/lease_state.h"

namespace reprise {
namespace {

void require(bool condition, std::string_view fault) {
  if (!condition) fail(ErrorKind::kInternal, "the cache is inconsistent: {}.", fault);
}

bool isIndexed(const CacheState& state, int pool, const BlockHash& hash, int id) {
  const CacheRecordStore& records = state.blocks.records();
  if (pool == state.layout.slotPool()) return records.findInMemory(hash) == SnapshotId{id};
  if (pool == state.layout.draftPool()) return records.findDraftPageInMemory(hash) == PageId{id};
  return state.blocks.index().findInMemory(pool, hash) == PageId{id};
}

size_t indexedCount(const CacheState& state, int pool) {
  const CacheRecordStore& records = state.blocks.records();
  if (pool == state.layout.slotPool()) return records.size();
  return pool == state.layout.draftPool() ? records.draftPageCount() : state.blocks.index().size(pool);
}

// Returns how many blocks the tree has in the pool.
int checkNodes(const CacheState& state, std::span<PrefixNode* const> nodes, int pool) {
  const BlockPool& blocks = state.blocks.pool(pool);
  int count = 0;
  for (const PrefixNode* node : nodes) {
    const int id = node->blocks[pool];
    require(id != kNoBlock || node->parent == nullptr || !state.layout.isGlobal(pool), "a prefix lacks a page");
    if (id == kNoBlock) continue;
    ++count;
    require(blocks[id].node == node, "a block and its prefix disagree");
    require(isIndexed(state, pool, node->hash, id), "the index lacks a block");
    const bool evictable = blocks[id].holds == 0 && (!state.layout.isGlobal(pool) || node->isLeaf());
    require(evictable == (blocks[id].heapPlace >= 0), "the wrong blocks await eviction");
    for (int group = 0; blocks[id].holds > 0 && group < state.layout.groupCount(); ++group) {
      for (const PrefixNode* needed : {node, static_cast<const PrefixNode*>(node->parent)}) {
        if (!state.layout.isGlobal(group) || needed->parent == nullptr) continue;
        require(state.blocks.pool(group)[needed->blocks[group]].holds > 0, "a held block rests on an evictable page");
      }
    }
  }
  return count;
}

void checkPool(const CacheState& state, std::span<PrefixNode* const> nodes, std::span<const BlockRef> held, int pool) {
  const BlockPool& blocks = state.blocks.pool(pool);
  std::vector<int> holds(blocks.touched().size());
  for (const BlockRef ref : held) {
    if (ref.pool == pool) ++holds.at(ref.id);
  }
  int published = 0;
  int inUse = 0;
  int heldCount = 0;
  for (size_t id = 0; id < holds.size(); ++id) {
    const Block& block = blocks.touched()[id];
    require(block.holds == holds[id], "a block's holds are miscounted");
    require(block.node != nullptr || block.holds <= 1, "a writable block is shared");
    published += block.node != nullptr;
    inUse += block.node != nullptr || block.holds > 0;
    heldCount += block.holds > 0;
  }
  require(heldCount == blocks.heldCount() && inUse + blocks.freeCount() == blocks.capacity(), "a block has leaked");
  require(published == checkNodes(state, nodes, pool), "a block is unreachable");
  require(std::cmp_equal(published, indexedCount(state, pool)), "the index names a block that has gone");
}

}  // namespace

void CacheState::checkInvariants() const {
  std::vector<BlockRef> held;
  for (const LeaseState* lease : leases) lease->forEachHeld([&](BlockRef ref) { held.push_back(ref); });
  for (const PinnedPrompt& pinned : saved) held.insert(held.end(), pinned.blocks.begin(), pinned.blocks.end());

  const std::vector<PrefixNode*> nodes = blocks.tree().allNodes();
  require(nodes.size() == blocks.tree().size(), "a prefix is unreachable");
  size_t draftPaths = blocks.records().draftPageCount();
  for (const PrefixNode* node : nodes) {
    if (layout.hasDraft() && node->length == layout.pageSize)
      draftPaths += blocks.draftPaths().longestPath({&node->hash, 1});
    const bool bare = std::ranges::count(node->blocks, kNoBlock) == layout.poolCount();
    require(!bare || !node->isLeaf() || node->holds > 0, "a prefix leads to no state");
  }
  require(draftPaths == blocks.draftPaths().size(), "the index names a draft record that has gone");
  for (int pool = 0; pool < layout.poolCount(); ++pool) checkPool(*this, nodes, held, pool);
}

}  // namespace reprise
