#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "cache/block_hash.h"
#include "cache/hash_table.h"
#include "program/step.h"

namespace reprise {

// The attention layers that share a pool and a page table.
struct WindowGroup {
  int window = 0;     // a token sees this many tokens, itself included; 0 for all
  int sinkPages = 0;  // leading pages that every token sees as well
};

// A block of the pool of recurrent state.
enum class SnapshotId : int32_t {};

// What a lookup gives for state that only the lower tier has. It needs memory before it can be used.
inline constexpr PageId kPageOnDisk{-2};
inline constexpr SnapshotId kSnapshotOnDisk{-2};

// Where lookups go on when memory misses.
class LowerTier {
 public:
  virtual ~LowerTier() = default;

  virtual bool holdsPage(int group, const BlockHash& hash) const = 0;
  virtual bool holdsSnapshot(const BlockHash& exactPrefixDigest) const = 0;
  // False only if no snapshot ends inside, or at the end of, a page that chains from `parent`.
  virtual bool mayHoldSnapshotAfter(const BlockHash& parent) const = 0;
  virtual bool holdsDraftPage(const BlockHash& terminalHash) const = 0;
  virtual bool holdsDraftCheckpoint(const BlockHash& exactPrefixDigest) const = 0;
};

// The published pages of each group: a full one under its hash, a partial one under its prefix's exact digest. It owns
// no page, and knows nothing of recency.
class BlockIndex {
 public:
  // `lower` may be null.
  explicit BlockIndex(std::vector<WindowGroup> groups, const LowerTier* lower = nullptr);

  std::span<const WindowGroup> groups() const { return groups_; }
  const LowerTier* lowerTier() const { return lower_; }
  size_t size(int group) const { return pages_[group].size(); }
  // Up to that many entries, nothing allocates.
  void reserve(int group, size_t pages) { pages_[group].reserve(pages); }

  // A page, kPageOnDisk or kNoPage.
  PageId find(int group, const BlockHash& hash) const;
  // The same for each group, or nothing if one lacks it.
  std::optional<std::vector<PageId>> findInEveryGroup(const BlockHash& hash) const;
  // A page or kNoPage.
  PageId findInMemory(int group, const BlockHash& hash) const;

  // The first publisher wins: returns the page that the hash now names.
  PageId insert(int group, const BlockHash& hash, PageId page) { return pages_[group].insert(hash, page).first; }
  void erase(int group, const BlockHash& hash) { pages_[group].erase(hash); }

 private:
  std::vector<WindowGroup> groups_;
  std::vector<HashTable<PageId>> pages_;
  const LowerTier* lower_;
};

// The paths of full pages along which a draft head has run, each under the hash of its last page.
class DraftPathIndex {
 public:
  // `lower` may be null.
  explicit DraftPathIndex(const LowerTier* lower = nullptr) : lower_(lower) {}

  size_t size() const { return paths_.size(); }
  void reserve(size_t paths) { paths_.reserve(paths); }

  // How many of the leading `hashes` one record covers, in memory or in the lower tier.
  int longestPath(std::span<const BlockHash> hashes) const;

  void insert(const BlockHash& terminalHash) { paths_.insert(terminalHash, true); }
  void erase(const BlockHash& terminalHash) { paths_.erase(terminalHash); }

 private:
  HashTable<bool> paths_;
  const LowerTier* lower_;
};

// A draft head's state for one path. Its last page depends on a token past the path, so it has all pages but that.
struct DraftRecord {
  BlockHash terminalHash;
  std::vector<PageId> pages;
};

// A length at which the input may have a checkpoint.
struct HybridCheckpointCandidate {
  int exactLength = 0;
  BlockHash exactPrefixDigest;

  bool operator==(const HybridCheckpointCandidate&) const = default;
};

struct HybridRecord {
  HybridCheckpointCandidate checkpoint;
  SnapshotId recurrentSnapshot{};
};

// The published snapshots of recurrent state, and draft records. A checkpoint's pages are those of `index`.
//
// A draft page depends on the first token of the next page, so it is stored under that page's hash. Records therefore
// share a page only where they agree past its end, and a record can never take in a page that was made for another.
class CacheRecordStore {
 public:
  // Up to `capacity` records, nothing allocates.
  explicit CacheRecordStore(const BlockIndex& index, int capacity = 0);

  const BlockIndex& index() const { return index_; }
  size_t size() const { return records_.size(); }

  // Looks in memory, and then in the index's lower tier.
  std::optional<HybridRecord> find(const HybridCheckpointCandidate& checkpoint) const;
  std::optional<SnapshotId> findInMemory(const BlockHash& exactPrefixDigest) const;

  // `parent` is what the page of the checkpoint's last token chains from: `chain.parentOf((exactLength - 1) / P)`.
  // The first publisher wins: returns the snapshot that the digest now names.
  SnapshotId insert(const HybridRecord& record, const BlockHash& parent);
  void erase(const BlockHash& exactPrefixDigest);

  // The prefixes of `tokens` that have a snapshot, shortest first. The time depends on the input alone, not on the
  // number of records.
  std::vector<HybridCheckpointCandidate> candidatesFor(std::span<const int32_t> tokens, const HashChain& chain) const;

  // Of a path that the DraftPathIndex has. Pages that memory lacks are kPageOnDisk.
  DraftRecord draftRecord(std::span<const BlockHash> path) const;
  // The page before the one that `terminalHash` names, or kNoPage.
  PageId findDraftPageInMemory(const BlockHash& terminalHash) const;
  void insertDraftPage(const BlockHash& terminalHash, PageId page) { draftPages_.insert(terminalHash, page); }
  void eraseDraftPage(const BlockHash& terminalHash) { draftPages_.erase(terminalHash); }
  size_t draftPageCount() const { return draftPages_.size(); }
  void reserveDraftPages(size_t pages) { draftPages_.reserve(pages); }

 private:
  struct Entry {
    SnapshotId snapshot{};
    BlockHash parent;
  };

  const BlockIndex& index_;
  HashTable<Entry> records_;
  HashTable<int> recordsAfter_;  // by parent, so that only a few pages need a digest for each of their tokens
  HashTable<PageId> draftPages_;
};

}  // namespace reprise
