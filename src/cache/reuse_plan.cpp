#include "cache/reuse_plan.h"

#include <algorithm>
#include <utility>

#include "base/numbers.h"
#include "cache/retention.h"

namespace reprise {
namespace {

// One input's view of the index. It asks for each page once, since an answer may cost a call to the file system, and
// another process may change the next one.
class InputPages {
 public:
  InputPages(std::span<const BlockHash> hashes, int pageSize, const BlockIndex& index)
      : hashes_(hashes), pageSize_(pageSize), index_(index), answers_(hashes.size() * index.groups().size()) {}

  // The tokens that pages show to have been seen before.
  int uncutLength() {
    const int count = static_cast<int>(hashes_.size());
    int pages = count;
    bool hasGlobal = false;
    for (int group = 0; group < groups(); ++group) {
      if (index_.groups()[group].window > 0) continue;
      hasGlobal = true;
      pages = firstMissing(group, {}, pages);
    }
    // Windows leave gaps, but hashes chain, so any page vouches for all before it.
    while (!hasGlobal && pages > 0 && !inAnyGroup(pages - 1)) --pages;
    return pages * pageSize_;
  }

  int cutBack(int length) {
    int pages = std::min(length / pageSize_, static_cast<int>(hashes_.size()));
    // Every shorter length that includes the missing page needs it too.
    for (int whole = 0; (whole = wholePages(pages * pageSize_)) < pages;) pages = whole;
    return pages * pageSize_;
  }

  std::optional<PageBindings> bind(int length) {
    const int pages = length / pageSize_;
    if (std::cmp_greater(pages, hashes_.size()) || wholePages(length) < pages) return std::nullopt;
    PageBindings bindings(groups(), std::vector<PageId>(pages, kNoPage));
    for (int group = 0; group < groups(); ++group) {
      const PageRange stale = stalePages(index_.groups()[group], length, pageSize_);
      for (int page = 0; page < pages; ++page) {
        if (!stale.contains(page)) bindings[group][page] = find(group, page);
      }
    }
    return bindings;
  }

 private:
  int groups() const { return static_cast<int>(index_.groups().size()); }

  PageId find(int group, int page) {
    std::optional<PageId>& answer = answers_[group * hashes_.size() + page];
    if (!answer) answer = index_.find(group, hashes_[page]);
    return *answer;
  }

  bool inAnyGroup(int page) {
    for (int group = 0; group < groups(); ++group) {
      if (find(group, page) != kNoPage) return true;
    }
    return false;
  }

  int firstMissing(int group, PageRange stale, int end) {
    for (int page = 0; page < end; ++page) {
      if (stale.contains(page)) page = stale.end;
      if (page < end && find(group, page) == kNoPage) return page;
    }
    return end;
  }

  // The number of pages before the first that is needed at `length` and missing.
  int wholePages(int length) {
    int pages = length / pageSize_;
    for (int group = 0; group < groups(); ++group) {
      pages = firstMissing(group, stalePages(index_.groups()[group], length, pageSize_), pages);
    }
    return pages;
  }

  std::span<const BlockHash> hashes_;
  int pageSize_;
  const BlockIndex& index_;
  std::vector<std::optional<PageId>> answers_;
};

std::span<const BlockHash> upTo(int length, std::span<const BlockHash> hashes, int pageSize) {
  return hashes.first(std::min<size_t>(hashes.size(), length / pageSize));
}

ReusePlan coldPlan(ReusePlanMode mode, int tokenCount, int pageSize, size_t groups) {
  return {.mode = mode,
          .kind = tokenCount == 0 ? ReusePlanKind::kStandard : ReusePlanKind::kNoReusablePrefix,
          .basePageBindings = PageBindings(groups),
          .demand = {.basePages = std::vector<int>(groups, ceilDiv(tokenCount, pageSize))}};
}

int countOnDisk(std::span<const PageId> pages) { return static_cast<int>(std::ranges::count(pages, kPageOnDisk)); }

// Has a plan start computing at `length`.
void startAt(ReusePlan& plan, int length, std::span<const BlockHash> hashes, PageBindings bindings) {
  plan.reuseTokenLength = length;
  plan.matchedBlockHashes.assign(hashes.begin(), hashes.end());
  plan.basePageBindings = std::move(bindings);
}

}  // namespace

ReusePlan makeVanillaReusePlan(std::span<const BlockHash> inputFullBlockHashes, int inputTokenCount, int pageSize,
                               const BlockIndex& index, LookupPolicy lookupPolicy) {
  ReusePlan plan = coldPlan(ReusePlanMode::kVanilla, inputTokenCount, pageSize, index.groups().size());
  if (lookupPolicy == LookupPolicy::kBypass) return plan;

  InputPages pages(upTo(inputTokenCount, inputFullBlockHashes, pageSize), pageSize, index);
  plan.uncutTokenLength = pages.uncutLength();
  plan.matchedTokenLength = pages.cutBack(plan.uncutTokenLength);
  if (plan.matchedTokenLength == 0) return plan;

  // The last token's logits are not cached, so at least one token must run.
  const bool whole = plan.matchedTokenLength == inputTokenCount;
  const int length = whole ? pages.cutBack(inputTokenCount - 1) : plan.matchedTokenLength;
  plan.kind = whole ? ReusePlanKind::kFullInputRewind : ReusePlanKind::kStandard;
  startAt(plan, length, upTo(length, inputFullBlockHashes, pageSize), pages.bind(length).value());
  plan.demand.basePages = pageDemand(plan.basePageBindings, inputTokenCount, pageSize);
  return plan;
}

ReusePlan makeHybridReusePlan(std::span<const HybridCheckpointCandidate> candidates,
                              std::span<const BlockHash> inputFullBlockHashes, int inputTokenCount, int pageSize,
                              bool hasAttention, const CacheRecordStore& records, LookupPolicy lookupPolicy) {
  const BlockIndex& index = records.index();
  ReusePlan plan =
      coldPlan(ReusePlanMode::kHybrid, inputTokenCount, pageSize, hasAttention ? index.groups().size() : 0);
  plan.hybridHasAttention = hasAttention;
  if (lookupPolicy == LookupPolicy::kBypass) return plan;

  InputPages pages(upTo(inputTokenCount, inputFullBlockHashes, pageSize), pageSize, index);
  if (hasAttention) plan.uncutTokenLength = pages.uncutLength();

  std::vector<HybridCheckpointCandidate> longestFirst(candidates.begin(), candidates.end());
  std::ranges::sort(longestFirst, std::greater(), &HybridCheckpointCandidate::exactLength);
  for (const HybridCheckpointCandidate& candidate : longestFirst) {
    const int length = candidate.exactLength;
    if (length <= 0 || length >= inputTokenCount) continue;
    const std::optional<HybridRecord> record = records.find(candidate);
    if (!record) continue;
    auto bindings = hasAttention ? pages.bind(length) : PageBindings();
    const bool endsInPage = hasAttention && length % pageSize != 0;
    auto partial = endsInPage ? index.findInEveryGroup(candidate.exactPrefixDigest) : std::vector<PageId>();
    if (!bindings || !partial) continue;

    startAt(plan, length, upTo(length, inputFullBlockHashes, pageSize), std::move(*bindings));
    plan.kind = ReusePlanKind::kStandard;
    plan.uncutTokenLength = std::max(plan.uncutTokenLength, length);
    plan.matchedTokenLength = length;
    plan.hybridCheckpoint = candidate;
    plan.hybridRecord = record;
    plan.recurrentSnapshotBinding = record->recurrentSnapshot;
    plan.partialKvSnapshotBinding = std::move(*partial);
    plan.demand.basePages = pageDemand(plan.basePageBindings, inputTokenCount, pageSize);
    plan.demand.recurrentSnapshots = record->recurrentSnapshot == kSnapshotOnDisk ? 1 : 0;
    plan.demand.partialKvSnapshots = countOnDisk(plan.partialKvSnapshotBinding);
    break;
  }
  return plan;
}

ReusePlan makeSpecReusePlan(std::span<const BlockHash> inputFullBlockHashes, int inputTokenCount, int pageSize,
                            const BlockIndex& baseIndex, const DraftPathIndex& draftIndex,
                            const CacheRecordStore& records, LookupPolicy lookupPolicy) {
  ReusePlan plan = coldPlan(ReusePlanMode::kSpec, inputTokenCount, pageSize, baseIndex.groups().size());
  plan.demand.draftPages = ceilDiv(inputTokenCount, pageSize);
  if (lookupPolicy == LookupPolicy::kBypass) return plan;

  InputPages pages(upTo(inputTokenCount, inputFullBlockHashes, pageSize), pageSize, baseIndex);
  plan.uncutTokenLength = pages.uncutLength();
  const int drafted = draftIndex.longestPath(upTo(plan.uncutTokenLength, inputFullBlockHashes, pageSize));
  if (drafted == 0) return plan;

  // A draft slot depends on the token after it, so the last page is replayed, and a window is needed where that starts.
  const int length = pages.cutBack((drafted - 1) * pageSize);
  plan.matchedTokenLength = length + pageSize;
  if (length == 0) return plan;

  const std::span<const BlockHash> path = upTo(plan.matchedTokenLength, inputFullBlockHashes, pageSize);
  plan.kind = plan.matchedTokenLength == inputTokenCount ? ReusePlanKind::kFullInputRewind : ReusePlanKind::kStandard;
  startAt(plan, length, path.first(path.size() - 1), pages.bind(length).value());
  plan.demand.basePages = pageDemand(plan.basePageBindings, inputTokenCount, pageSize);
  bindDraftRecord(plan, path, inputTokenCount, pageSize, records);
  plan.specReplayMode = SpecReplayMode::kFullPage;
  plan.specReplayDependency = {path.back(), static_cast<int>(path.size())};
  return plan;
}

void bindDraftRecord(ReusePlan& plan, std::span<const BlockHash> path, int inputTokenCount, int pageSize,
                     const CacheRecordStore& records) {
  if (!path.empty()) plan.draftPageBindings = plan.draftRecord.emplace(records.draftRecord(path)).pages;
  plan.demand.draftPages = pageDemand({plan.draftPageBindings}, inputTokenCount, pageSize)[0];
}

std::optional<PageBindings> bindPrefix(std::span<const BlockHash> fullBlockHashes, int length, int pageSize,
                                       const BlockIndex& index) {
  return InputPages(fullBlockHashes, pageSize, index).bind(length);
}

std::vector<int> pageDemand(const PageBindings& bindings, int inputTokenCount, int pageSize) {
  std::vector<int> demand;
  demand.reserve(bindings.size());
  for (const std::vector<PageId>& table : bindings) {
    demand.push_back(ceilDiv(inputTokenCount, pageSize) - static_cast<int>(table.size()) + countOnDisk(table));
  }
  return demand;
}

}  // namespace reprise
