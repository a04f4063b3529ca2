#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cache/block_hash.h"
#include "cache/block_index.h"
#include "reprise/cache.h"

namespace reprise {

using ReusePlanMode = CacheReport::Mode;
using ReusePlanKind = CacheReport::Kind;
enum class SpecReplayMode { kNone, kFullPage };
using LookupPolicy = ContextCacheLookupPolicy;

// What still needs private allocation, which includes whatever must first come from disk.
struct ResourceDemand {
  // For each group, over the whole input. A window group never holds all of them at once.
  std::vector<int> basePages;
  int draftPages = 0;
  int recurrentSnapshots = 0;
  int partialKvSnapshots = 0;
};

// For each group, a table of a prefix's full pages. Those that are stale at its end are kNoPage.
using PageBindings = std::vector<std::vector<PageId>>;

// The last draft slot that a plan keeps depends on the first token of the page that it replays.
struct SpecReplayDependency {
  BlockHash terminalHash;  // of that page
  int pathBlockCount = 0;  // up to it, and with it

  bool operator==(const SpecReplayDependency&) const = default;
};

struct ReusePlan {
  ReusePlanMode mode = ReusePlanMode::kVanilla;
  ReusePlanKind kind = ReusePlanKind::kStandard;
  int uncutTokenLength = 0;    // how far pages match, whether or not windows and snapshots are there: see `forkPoint`
  int matchedTokenLength = 0;  // the longest coherent match, before any rewind
  int reuseTokenLength = 0;    // where computing starts
  std::vector<BlockHash> matchedBlockHashes;  // of the full pages before `reuseTokenLength`
  PageBindings basePageBindings;

  std::optional<DraftRecord> draftRecord;
  std::vector<PageId> draftPageBindings;
  SpecReplayMode specReplayMode = SpecReplayMode::kNone;
  std::optional<SpecReplayDependency> specReplayDependency;

  bool hybridHasAttention = false;
  std::optional<HybridCheckpointCandidate> hybridCheckpoint;
  std::optional<HybridRecord> hybridRecord;
  std::optional<SnapshotId> recurrentSnapshotBinding;
  std::vector<PageId> partialKvSnapshotBinding;  // for each group; empty where the checkpoint ends with a page

  ResourceDemand demand;
};

// The planners change nothing, not even recency. Giving them fewer hashes or candidates limits the reuse.
ReusePlan makeVanillaReusePlan(std::span<const BlockHash> inputFullBlockHashes, int inputTokenCount, int pageSize,
                               const BlockIndex& index, LookupPolicy lookupPolicy);

ReusePlan makeHybridReusePlan(std::span<const HybridCheckpointCandidate> candidates,
                              std::span<const BlockHash> inputFullBlockHashes, int inputTokenCount, int pageSize,
                              bool hasAttention, const CacheRecordStore& records, LookupPolicy lookupPolicy);

ReusePlan makeSpecReusePlan(std::span<const BlockHash> inputFullBlockHashes, int inputTokenCount, int pageSize,
                            const BlockIndex& baseIndex, const DraftPathIndex& draftIndex,
                            const CacheRecordStore& records, LookupPolicy lookupPolicy);

// Gives a plan the draft record of the full pages `path`, and asks for all other draft pages.
void bindDraftRecord(ReusePlan& plan, std::span<const BlockHash> path, int inputTokenCount, int pageSize,
                     const CacheRecordStore& records);

// The full pages that computing on from `length` reads, or nothing if one is gone. `length` may lie inside a page, as
// it does after a partial copy.
std::optional<PageBindings> bindPrefix(std::span<const BlockHash> fullBlockHashes, int length, int pageSize,
                                       const BlockIndex& index);

// For each group, the pages of an input that lie past `bindings`, or must come from the disk.
std::vector<int> pageDemand(const PageBindings& bindings, int inputTokenCount, int pageSize);

}  // namespace reprise
