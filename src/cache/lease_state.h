#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cache/cache_state.h"
#include "cache/keep_plan.h"
#include "cache/prefix_match.h"

namespace reprise {

// The blocks that a lease starting from `reuse` takes from a pool at once, besides those that it pins.
int blocksToTake(const CacheLayout& layout, const Reuse& reuse, int length, int pool);

// What stands behind a CacheLease. lease_state.cpp takes and releases its blocks; lease_publishing.cpp publishes them;
// lease_drafting.cpp does what only a draft head needs.
class LeaseState {
 public:
  enum class Ending { kFinished, kInterrupted, kSaved };

  LeaseState(CacheState& state, CacheRequest& request, int common, int reused);
  ~LeaseState();
  LeaseState(const LeaseState&) = delete;
  LeaseState& operator=(const LeaseState&) = delete;

  // Pins, allocates and copies; the pools must have room. False if the disk fails it, and the lease is then useless.
  bool start(const Reuse& reuse);
  bool prepare(int count);
  int guess(int wanted);
  void advance(int accepted);
  // Publishes all that is complete. Only destruction and `blocksAtEnd` may follow.
  void end(Ending ending);

  const CacheRequest& request() const { return request_; }
  int computed() const { return computed_; }
  std::span<const PageId> pages(int group) const { return tables_[group]; }
  int slot() const { return slot_; }
  std::span<const SnapshotOrder> snapshots() const { return orders_; }

  std::span<const PageId> draftPages() const {
    return drafts_ ? pages(layout_.draftPool()) : std::span<const PageId>();
  }
  int drafted() const { return drafted_; }
  void setDrafted(int slots);
  std::span<std::byte> hiddenRow(int slot) { return state_.draftCheckpoints.hiddenRow(slot); }

  // See ContextCacheManager::awaitsPublisher.
  bool promises(const CacheRequest& waiting);
  // The published blocks that going on from the lease's end needs, each once.
  std::vector<BlockRef> blocksAtEnd() const;

  void forEachHeld(auto visit) const {
    for (const int pool : pagePools_) {
      for (const PageId page : tables_[pool]) {
        if (static_cast<int>(page) >= 0) visit(BlockRef{pool, static_cast<int>(page)});
      }
    }
    if (slot_ != kNoBlock) visit(BlockRef{layout_.slotPool(), slot_});
    for (const SnapshotOrder& order : orders_) {
      if (order.slot != kNoBlock) visit(BlockRef{layout_.slotPool(), order.slot});
    }
    for (const BlockRef source : sources_) visit(source);
    for (const BlockRef page : replayedPages_) visit(page);
  }

 private:
  bool bindTable(int pool, const Reuse& reuse);
  bool fill(BlockRef block, int source, const BlockHash& hash);
  void growTable(int pool, int pages);
  void orderSnapshots();
  void dropOrders();
  std::optional<int> takeSlotForGuess();
  void limitGuesses(int count);
  void releaseSources();
  void releaseStale(int from);

  bool publishes() const { return !path_.empty(); }
  bool prefilling() const { return computed_ < request_.promptLength(); }
  int publishedPages() const { return static_cast<int>(path_.size()) - 1; }
  int publishableLength() const;
  bool isPrivate(int group, int page) const;
  TokenSpan tailOf(int length) const;

  void publishStart(const Reuse& reuse);
  void publishRun(int from);
  bool mustCommit(int from) const;
  void commit(int from);
  void publishPage(int pool, int page);
  void publishTail(const KeepPoint& point, int& slot, std::optional<Ending> ending = {});
  bool gatherPartialPages(const KeepPoint& point, bool ending);
  bool coveredByLongerPage(int length) const;
  void dropCoveredPage(const PrefixNode& node);
  void completePrefill();

  bool startDraft(const Reuse& reuse);
  void finishReplay();
  void publishDraftPages();
  void attachDraftCheckpoint(PrefixNode& node, int rowSlot);

  void forEachBlockOf(const KeepPoint& point, auto visit) const;
  void forEachRating(auto visit) const;
  void rateForNow(BlockRef block, Rating rating);
  void rateAll();
  std::vector<BlockRef> turnState() const;
  void savePartialPages(int from);
  void saveToDisk();

  CacheState& state_;
  const CacheLayout& layout_;
  BlockCache& cache_;
  CacheRequest& request_;
  KeepPlan keep_;

  int computed_;
  int runEnd_;                               // of the prepared run
  int guesses_ = 0;                          // rows after it. Where there are any, every order is for rewinding one
  std::vector<int> pagePools_;               // the groups, and the draft pool if it drafts
  std::vector<std::vector<PageId>> tables_;  // by pool
  int slot_ = kNoBlock;
  std::vector<SnapshotOrder> orders_;
  std::vector<BlockRef> sources_;  // held for a moment, while they are copied or published
  std::vector<PrefixNode*> path_;  // the root, then a node for each published page; the last is held. Empty for bypass
  bool writesThrough_ = false;     // what is published goes to the disk at once, and not only at the end

  bool drafts_;
  int drafted_ = 0;
  int publishedDraftPages_ = 0;
  std::optional<SpecReplayDependency> replay_;
  std::vector<BlockRef> replayedPages_;  // held until they have been computed again
};

}  // namespace reprise
