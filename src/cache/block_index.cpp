#include "cache/block_index.h"

#include <algorithm>
#include <utility>

namespace reprise {

BlockIndex::BlockIndex(std::vector<WindowGroup> groups, const LowerTier* lower)
    : groups_(std::move(groups)), pages_(groups_.size()), lower_(lower) {}

PageId BlockIndex::findInMemory(int group, const BlockHash& hash) const {
  const PageId* page = pages_[group].find(hash);
  return page != nullptr ? *page : kNoPage;
}

PageId BlockIndex::find(int group, const BlockHash& hash) const {
  const PageId page = findInMemory(group, hash);
  return page == kNoPage && lower_ != nullptr && lower_->holdsPage(group, hash) ? kPageOnDisk : page;
}

std::optional<std::vector<PageId>> BlockIndex::findInEveryGroup(const BlockHash& hash) const {
  std::vector<PageId> pages;
  for (int group = 0; group < std::ssize(groups_); ++group) {
    pages.push_back(find(group, hash));
    if (pages.back() == kNoPage) return std::nullopt;
  }
  return pages;
}

int DraftPathIndex::longestPath(std::span<const BlockHash> hashes) const {
  if (hashes.empty()) return 0;
  const auto known = [&](const BlockHash& hash) {
    return paths_.find(hash) != nullptr || (lower_ != nullptr && lower_->holdsDraftPage(hash));
  };
  const auto blocks = std::ranges::find_if_not(hashes.subspan(1), known) - hashes.begin();
  // A path of one page has no state, so only memory knows of it.
  return blocks > 1 || paths_.find(hashes[0]) != nullptr ? static_cast<int>(blocks) : 0;
}

CacheRecordStore::CacheRecordStore(const BlockIndex& index, int capacity)
    : index_(index), records_(capacity), recordsAfter_(capacity) {}

std::optional<SnapshotId> CacheRecordStore::findInMemory(const BlockHash& exactPrefixDigest) const {
  const Entry* entry = records_.find(exactPrefixDigest);
  return entry != nullptr ? std::optional(entry->snapshot) : std::nullopt;
}

std::optional<HybridRecord> CacheRecordStore::find(const HybridCheckpointCandidate& checkpoint) const {
  if (const auto snapshot = findInMemory(checkpoint.exactPrefixDigest)) return HybridRecord{checkpoint, *snapshot};
  const LowerTier* lower = index_.lowerTier();
  if (lower == nullptr || !lower->holdsSnapshot(checkpoint.exactPrefixDigest)) return std::nullopt;
  return HybridRecord{checkpoint, kSnapshotOnDisk};
}

SnapshotId CacheRecordStore::insert(const HybridRecord& record, const BlockHash& parent) {
  const auto [entry, added] = records_.insert(record.checkpoint.exactPrefixDigest, {record.recurrentSnapshot, parent});
  if (added) ++recordsAfter_.insert(parent, 0).first;
  return entry.snapshot;
}

void CacheRecordStore::erase(const BlockHash& exactPrefixDigest) {
  const Entry* entry = records_.find(exactPrefixDigest);
  if (entry == nullptr) return;
  if (--*recordsAfter_.find(entry->parent) == 0) recordsAfter_.erase(entry->parent);
  records_.erase(exactPrefixDigest);
}

std::vector<HybridCheckpointCandidate> CacheRecordStore::candidatesFor(std::span<const int32_t> tokens,
                                                                       const HashChain& chain) const {
  std::vector<HybridCheckpointCandidate> candidates;
  const LowerTier* lower = index_.lowerTier();
  const int count = static_cast<int>(tokens.size());
  for (int start = 0; start < count; start += chain.pageSize()) {
    const BlockHash& parent = chain.parentOf(start / chain.pageSize());
    if (recordsAfter_.find(parent) == nullptr && (lower == nullptr || !lower->mayHoldSnapshotAfter(parent))) continue;
    for (int length = start + 1; length <= std::min(count, start + chain.pageSize()); ++length) {
      const HybridCheckpointCandidate candidate{length, chain.digest(tokens.first(length))};
      if (find(candidate)) candidates.push_back(candidate);
    }
  }
  return candidates;
}

DraftRecord CacheRecordStore::draftRecord(std::span<const BlockHash> path) const {
  DraftRecord record{.terminalHash = path.back()};
  for (const BlockHash& hash : path.subspan(1)) {
    const PageId page = findDraftPageInMemory(hash);
    record.pages.push_back(page != kNoPage ? page : kPageOnDisk);
  }
  return record;
}

PageId CacheRecordStore::findDraftPageInMemory(const BlockHash& terminalHash) const {
  const PageId* page = draftPages_.find(terminalHash);
  return page != nullptr ? *page : kNoPage;
}

}  // namespace reprise
