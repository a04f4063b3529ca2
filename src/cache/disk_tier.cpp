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

DiskTier::DiskTier(DiskStore& store, const CacheLayout& layout, BlockStorage& storage)
    : store_(store), layout_(layout), storage_(storage), staging_(largestBlock(layout)) {}

bool DiskTier::holdsPage(int group, const BlockHash& hash) const {
  return !hidden_ && store_.contains(derivedHash(hash, group));
}

bool DiskTier::holdsSnapshot(const BlockHash& exactPrefixDigest) const {
  return holdsPage(layout_.slotPool(), exactPrefixDigest);
}

bool DiskTier::mayHoldSnapshotAfter(const BlockHash& parent) const {
  return !hidden_ && store_.contains(signpostKey(parent));
}

bool DiskTier::load(const BlockHash& hash, BlockRef into) {
  const std::span bytes(staging_.data(), layout_.bytesOf(into.pool));
  if (!store_.read(derivedHash(hash, into.pool), bytes)) return false;
  storage_.write(into.pool, into.id, bytes);
  return true;
}

void DiskTier::save(const BlockHash& hash, BlockRef block, DiskStore::WhenFull whenFull) {
  keep(store_, derivedHash(hash, block.pool), layout_.bytesOf(block.pool), whenFull,
       [&](std::span<std::byte> bytes) { storage_.read(block.pool, block.id, bytes); });
}

void DiskTier::save(const PrefixNode& node, int pool, DiskStore::WhenFull whenFull) {
  save(node.hash, {pool, node.blocks[pool]}, whenFull);
  if (pool != layout_.slotPool()) return;
  keep(store_, signpostKey(node.parent->hash), 1, whenFull, [](std::span<std::byte> bytes) { bytes[0] = {}; });
}

void DiskTier::listKeys(const PrefixNode& node, int pool, std::vector<BlockHash>& keys) const {
  keys.push_back(derivedHash(node.hash, pool));
  if (pool == layout_.slotPool()) keys.push_back(signpostKey(node.parent->hash));
}

}  // namespace reprise
