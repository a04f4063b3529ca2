#pragma once

#include <optional>
#include <vector>

#include "cache/block_cache.h"
#include "cache/cache_request.h"
#include "reprise/block_reuse_config.h"

namespace reprise {

// State that a request can start from, in memory or on disk.
struct Reuse {
  int length = 0;
  int matched = 0;  // before any rewind
  ReusePlanKind kind = ReusePlanKind::kNoReusablePrefix;
  PageBindings pages;           // shared
  std::vector<int> demand;      // the plan's, in pages of each group
  std::vector<PageId> partial;  // copied: for each group, or empty where `length` ends with a page
  std::optional<SnapshotId> snapshot;
  BlockHash tailHash;  // names `partial` and `snapshot`

  std::vector<PageId> draftPages;  // shared
  int draftDemand = 0;
  bool draftCheckpointOnDisk = false;
  std::optional<SpecReplayDependency> replay;
  std::vector<BlockRef> replayedPages;  // of full attention, on which the last draft page rests

  // Those of its blocks that are in memory.
  std::vector<BlockRef> blocksInMemory(const CacheLayout& layout) const;
  bool readsDisk() const;
};

// What the cache has of a request's tokens. Making one changes nothing.
class PrefixMatch {
 public:
  PrefixMatch(const BlockCache& cache, const CacheLayout& layout, const BlockReuseConfig& config,
              const CacheRequest& request);

  // The longest first. Each pins less than the one before, and the last is cold.
  const std::vector<Reuse>& choices() const { return choices_; }
  // The leading tokens that the cache has seen, whether or not it can go on from there.
  int common() const { return common_; }
  // Whether it passes the end of an earlier prompt, or returns for state that was evicted.
  bool followsUp() const { return followsUp_; }
  // Where that earlier prompt's end is marked, or null.
  PrefixNode* earlierTurn() const { return earlierTurn_; }

  CacheExplanation explain(const Reuse& chosen) const;

 private:
  void compareTokens();
  void planHybrid();
  int dropThoseWithoutDraft(std::vector<HybridCheckpointCandidate>& candidates) const;
  void planVanilla();
  void planSpec();
  std::optional<Reuse> partialCopy(int page) const;
  bool nextWasLost(Loss loss) const;
  ReuseStop reasonFor(int reused) const;

  const BlockCache& cache_;
  const CacheLayout& layout_;
  const BlockReuseConfig& config_;
  const CacheRequest& request_;
  ReusePlanMode mode_;
  int limit_;  // the most that may be reused
  std::vector<PrefixNode*> path_;
  std::vector<Reuse> choices_;
  int common_ = 0;
  int longestCheckpoint_ = 0;
  std::optional<ReuseStop> draftStop_;  // why less is reused than the tokens and the base state would allow
  bool diverges_ = false;
  bool evicted_ = false;
  bool followsUp_ = false;
  PrefixNode* earlierTurn_ = nullptr;
};

bool usesCache(const BlockReuseConfig& config, const CacheRequest& request);
bool usesDraft(const CacheLayout& layout, const CacheRequest& request);

// The last token's logits are not cached, nor those that the request asks for.
int reuseLimitOf(const CacheRequest& request);

}  // namespace reprise
