#include "cache/disk_tier.h"

#include <algorithm>

namespace reprise {
namespace {

// An entry that says "a snapshot ends in the next page" spares a lookup one probe for each token of the prompt.
BlockHash signpostKey(const BlockHash& parent) { return derivedHash(parent, uint64_t{1} << 32); }

void keep(DiskStore& store, const BlockHash& key, size_t size, DiskStore::WhenFull whenFull, auto fill) {
  if (store.contains(key)) {
    store.touch(key);
  } else {
    store.write(key, size, whenFull, fill);
  }
}

size_t largestBlock(const CacheLayout& layout) {
  size_t bytes = 0;
  for (int pool = 0; pool < layout.poolCount(); ++pool) bytes = std::max(bytes, layout.bytesOf(pool));
  return bytes;
}

}  // namespace

DiskTier::DiskTier(DiskStore& store, const CacheLayout& layout, BlockStorage& storage, DraftCheckpoints& checkpoints)
    : store_(store), layout_(layout), storage_(storage), checkpoints_(checkpoints), staging_(largestBlock(layout)) {}

// Only a draft's own entries name it, so the others serve any draft, and none.
BlockHash DiskTier::keyOf(const BlockHash& hash, int pool) const {
  return pool == layout_.draftPool() ? derivedHash(hash, layout_.draft.digest) : derivedHash(hash, pool);
}

BlockHash DiskTier::draftCheckpointKey(const BlockHash& exactPrefixDigest) const {
  return derivedHash(keyOf(exactPrefixDigest, layout_.slotPool()), layout_.draft.digest);
}

bool DiskTier::holdsPage(int group, const BlockHash& hash) const {
  return !hidden_ && store_.contains(keyOf(hash, group));
}

bool DiskTier::holdsSnapshot(const BlockHash& exactPrefixDigest) const {
  return holdsPage(layout_.slotPool(), exactPrefixDigest);
}

bool DiskTier::mayHoldSnapshotAfter(const BlockHash& parent) const {
  return !hidden_ && store_.contains(signpostKey(parent));
}

bool DiskTier::holdsDraftPage(const BlockHash& terminalHash) const {
  return holdsPage(layout_.draftPool(), terminalHash);
}

bool DiskTier::holdsDraftCheckpoint(const BlockHash& exactPrefixDigest) const {
  return !hidden_ && store_.contains(draftCheckpointKey(exactPrefixDigest));
}

bool DiskTier::loadDraftCheckpoint(const BlockHash& exactPrefixDigest, int slot) {
  return store_.read(draftCheckpointKey(exactPrefixDigest), checkpoints_.bytes(slot));
}

bool DiskTier::load(const BlockHash& hash, BlockRef into) {
  const std::span bytes(staging_.data(), layout_.bytesOf(into.pool));
  if (!store_.read(keyOf(hash, into.pool), bytes)) return false;
  storage_.write(into.pool, into.id, bytes);
  return true;
}

void DiskTier::save(const BlockHash& hash, BlockRef block, DiskStore::WhenFull whenFull) {
  keep(store_, keyOf(hash, block.pool), layout_.bytesOf(block.pool), whenFull,
       [&](std::span<std::byte> bytes) { storage_.read(block.pool, block.id, bytes); });
}

void DiskTier::save(const PrefixNode& node, int pool, DiskStore::WhenFull whenFull) {
  save(node.hash, {pool, node.blocks[pool]}, whenFull);
  if (pool != layout_.slotPool()) return;
  keep(store_, signpostKey(node.parent->hash), 1, whenFull, [](std::span<std::byte> bytes) { bytes[0] = {}; });
  if (!node.hasDraftCheckpoint) return;
  const std::span<const std::byte> checkpoint = checkpoints_.bytes(node.blocks[pool]);
  keep(store_, draftCheckpointKey(node.hash), checkpoint.size(), whenFull,
       [&](std::span<std::byte> bytes) { std::ranges::copy(checkpoint, bytes.begin()); });
}

void DiskTier::listKeys(const PrefixNode& node, int pool, std::vector<BlockHash>& keys) const {
  keys.push_back(keyOf(node.hash, pool));
  if (pool != layout_.slotPool()) return;
  keys.push_back(signpostKey(node.parent->hash));
  if (node.hasDraftCheckpoint) keys.push_back(draftCheckpointKey(node.hash));
}

}  // namespace reprise
