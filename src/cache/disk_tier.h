#pragma once

#include <vector>

#include "base/buffer.h"
#include "cache/block_cache.h"
#include "cache/disk_store.h"
#include "cache/draft_checkpoints.h"

namespace reprise {

// Blocks as entries of the disk store: one for each prefix and pool.
class DiskTier : public LowerTier {
 public:
  DiskTier(DiskStore& store, const CacheLayout& layout, BlockStorage& storage, DraftCheckpoints& checkpoints);

  DiskStore& store() { return store_; }
  // While it is hidden, lookups find nothing.
  void hide(bool hidden) { hidden_ = hidden; }

  bool holdsPage(int group, const BlockHash& hash) const override;
  bool holdsSnapshot(const BlockHash& exactPrefixDigest) const override;
  bool mayHoldSnapshotAfter(const BlockHash& parent) const override;
  bool holdsDraftPage(const BlockHash& terminalHash) const override;
  bool holdsDraftCheckpoint(const BlockHash& exactPrefixDigest) const override;

  // False if the entry is damaged or gone. The block is then as it was.
  bool load(const BlockHash& hash, BlockRef into);
  bool loadDraftCheckpoint(const BlockHash& exactPrefixDigest, int slot);
  // These write a block, or count as a use of the entry that is there.
  void save(const BlockHash& hash, BlockRef block, DiskStore::WhenFull whenFull);
  void save(const PrefixNode& node, int pool, DiskStore::WhenFull whenFull);
  // Appends the keys of the entries that `save` makes.
  void listKeys(const PrefixNode& node, int pool, std::vector<BlockHash>& keys) const;

 private:
  BlockHash keyOf(const BlockHash& hash, int pool) const;
  BlockHash draftCheckpointKey(const BlockHash& exactPrefixDigest) const;

  DiskStore& store_;
  const CacheLayout& layout_;
  BlockStorage& storage_;
  DraftCheckpoints& checkpoints_;
  Buffer staging_;
  bool hidden_ = false;
};

}  // namespace reprise
