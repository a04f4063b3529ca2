#include "cache/prefix_match.h"

#include <algorithm>
#include <utility>

#include "base/numbers.h"

namespace reprise {
namespace {

// The record of losses is lossy, but any later page vouches for the next.
constexpr int kGhostsToTry = 8;
// More than one, since the nearest may have lost a window page.
constexpr int kSiblingsToTry = 16;

Reuse reuseOf(ReusePlan plan) {
  return {.length = plan.reuseTokenLength,
          .matched = plan.matchedTokenLength,
          .kind = plan.kind,
          .pages = std::move(plan.basePageBindings),
          .demand = std::move(plan.demand.basePages),
          .partial = std::move(plan.partialKvSnapshotBinding),
          .snapshot = plan.recurrentSnapshotBinding,
          .tailHash = plan.hybridCheckpoint ? plan.hybridCheckpoint->exactPrefixDigest : BlockHash(),
          .draftPages = std::move(plan.draftPageBindings),
          .draftDemand = plan.demand.draftPages,
          .replay = plan.specReplayDependency};
}

ReusePlanMode modeOf(const CacheLayout& layout, const CacheRequest& request) {
  if (layout.recurrent()) return ReusePlanMode::kHybrid;
  return usesDraft(layout, request) ? ReusePlanMode::kSpec : ReusePlanMode::kVanilla;
}

}  // namespace

bool usesCache(const BlockReuseConfig& config, const CacheRequest& request) {
  return config.enableReuse && request.options().lookup == LookupPolicy::kUseCache;
}

bool usesDraft(const CacheLayout& layout, const CacheRequest& request) {
  return layout.hasDraft() && request.options().drafts;
}

int reuseLimitOf(const CacheRequest& request) {
  return std::clamp(request.options().reuseLimit, 0, request.length() - 1);
}

std::vector<BlockRef> Reuse::blocksInMemory(const CacheLayout& layout) const {
  std::vector<BlockRef> blocks = replayedPages;
  const auto add = [&](int pool, auto id) {
    if (static_cast<int>(id) >= 0) blocks.push_back({pool, static_cast<int>(id)});
  };
  for (int group = 0; group < layout.groupCount(); ++group) {
    for (const PageId page : pages[group]) add(group, page);
    if (!partial.empty()) add(group, partial[group]);
  }
  if (snapshot) add(layout.slotPool(), *snapshot);
  for (const PageId page : draftPages) add(layout.draftPool(), page);
  return blocks;
}

bool Reuse::readsDisk() const {
  const auto onDisk = [](const std::vector<PageId>& table) { return std::ranges::count(table, kPageOnDisk) > 0; };
  return snapshot == kSnapshotOnDisk || onDisk(partial) || std::ranges::any_of(pages, onDisk) || onDisk(draftPages) ||
         draftCheckpointOnDisk;
}

PrefixMatch::PrefixMatch(const BlockCache& cache, const CacheLayout& layout, const BlockReuseConfig& config,
                         const CacheRequest& request)
    : cache_(cache),
      layout_(layout),
      config_(config),
      request_(request),
      mode_(modeOf(layout, request)),
      limit_(reuseLimitOf(request)) {
  if (usesCache(config, request)) {
    compareTokens();
    const int inMemory = common_;
    if (mode_ == ReusePlanMode::kVanilla) planVanilla();
    if (mode_ == ReusePlanMode::kHybrid) planHybrid();
    if (mode_ == ReusePlanMode::kSpec) planSpec();
    common_ = std::max(common_, choices_.front().matched);
    diverges_ = diverges_ && common_ == inMemory;
    evicted_ = nextWasLost(Loss::kEvicted);
    followsUp_ = evicted_ || earlierTurn_ != nullptr;
  }
  if (!choices_.empty() && choices_.back().length == 0) return;
  const PageBindings none(layout.groupCount());
  choices_.push_back({.pages = none,
                      .demand = pageDemand(none, request.length(), layout.pageSize),
                      .draftDemand = ceilDiv(request.length(), layout.pageSize)});
}

void PrefixMatch::compareTokens() {
  path_ = cache_.tree().walk(request_.options().root, request_.keys());
  if (path_.empty()) return;
  for (PrefixNode* node : path_) {
    if (node->turnLength == 0 || node->turnLength > request_.length()) continue;
    if (node->turnDigest == request_.digest(node->turnLength)) earlierTurn_ = node;
  }

  const TokenSpan rest = request_.keys().subspan(path_.back()->length);
  int shared = 0;
  cache_.tree().visitNearestChildren(*path_.back(), rest, [&](const PrefixNode& child) {
    if (commonLength(child.tokens, rest) < shared) return false;
    shared = commonLength(child.tokens, rest);
    diverges_ = shared < std::ssize(child.tokens);
    return !diverges_;
  });
  common_ = path_.back()->length + shared;
}

void PrefixMatch::planHybrid() {
  const HashChain& chain = request_.chain();
  auto candidates = cache_.records().candidatesFor(request_.tokens().first(limit_), chain);
  const bool drafts = usesDraft(layout_, request_);
  const int longestDropped = drafts ? dropThoseWithoutDraft(candidates) : 0;
  if (!candidates.empty()) longestCheckpoint_ = candidates.back().exactLength;
  ReusePlan plan = makeHybridReusePlan(candidates, chain.pages(), request_.length(), layout_.pageSize,
                                       !layout_.groups.empty(), cache_.records(), LookupPolicy::kUseCache);
  common_ = std::max(common_, plan.uncutTokenLength);
  if (drafts) {
    const auto path = chain.pages().first(plan.reuseTokenLength / layout_.pageSize);
    bindDraftRecord(plan, path, request_.length(), layout_.pageSize, cache_.records());
  }
  Reuse& reuse = choices_.emplace_back(reuseOf(std::move(plan)));
  reuse.draftCheckpointOnDisk = drafts && reuse.snapshot && !cache_.hasDraftCheckpoint(reuse.tailHash);
  if (longestDropped > reuse.length) draftStop_ = ReuseStop::kNoDraftState;
}

// Returns the longest that was dropped, or 0.
int PrefixMatch::dropThoseWithoutDraft(std::vector<HybridCheckpointCandidate>& candidates) const {
  const LowerTier* lower = cache_.index().lowerTier();
  // A checkpoint brings its last full page along, so in the first two pages it needs no record.
  const int drafted = std::max(1, cache_.draftPaths().longestPath(request_.chain().pages()));
  int longest = 0;
  std::erase_if(candidates, [&](const HybridCheckpointCandidate& candidate) {
    const BlockHash& digest = candidate.exactPrefixDigest;
    const bool complete =
        candidate.exactLength / layout_.pageSize <= drafted &&
        (cache_.hasDraftCheckpoint(digest) || (lower != nullptr && lower->holdsDraftCheckpoint(digest)));
    if (!complete) longest = std::max(longest, candidate.exactLength);
    return !complete;
  });
  return longest;
}

void PrefixMatch::planSpec() {
  const int pageSize = layout_.pageSize;
  std::span<const BlockHash> hashes = request_.chain().pages();
  hashes = hashes.first(std::min<size_t>(hashes.size(), limit_ / pageSize + 1));
  ReusePlan plan = makeSpecReusePlan(hashes, request_.length(), pageSize, cache_.index(), cache_.draftPaths(),
                                     cache_.records(), LookupPolicy::kUseCache);
  common_ = std::max(common_, plan.uncutTokenLength);
  if (plan.matchedTokenLength < plan.uncutTokenLength) {
    const bool draftGoesOn = cache_.draftPaths().longestPath(hashes) * pageSize > plan.matchedTokenLength;
    draftStop_ = draftGoesOn ? ReuseStop::kWindowGone : ReuseStop::kNoDraftState;
  }
  Reuse& reuse = choices_.emplace_back(reuseOf(std::move(plan)));
  if (!reuse.replay || reuse.draftPages.back() == kPageOnDisk) return;
  for (int group = 0; group < layout_.groupCount(); ++group) {
    if (layout_.isGlobal(group))
      reuse.replayedPages.push_back({group, path_[reuse.replay->pathBlockCount]->blocks[group]});
  }
}

void PrefixMatch::planVanilla() {
  const int pageSize = layout_.pageSize;
  std::span<const BlockHash> hashes = request_.chain().pages();
  if (limit_ < request_.length() - 1) hashes = hashes.first(limit_ / pageSize);
  ReusePlan plan = makeVanillaReusePlan(hashes, request_.length(), pageSize, cache_.index(), LookupPolicy::kUseCache);
  common_ = std::max(common_, plan.uncutTokenLength);
  Reuse whole = reuseOf(std::move(plan));

  // A window may be there for a partial page, though it has gone for the full pages on either side.
  const int lastPage = config_.partialReuse ? std::min(common_, limit_) / pageSize : -1;
  for (int page = lastPage; page >= whole.length / pageSize && choices_.empty(); --page) {
    std::optional<Reuse> longer = partialCopy(page);
    if (!longer) continue;
    longer->matched = std::max(longer->matched, whole.matched);
    longer->kind = whole.kind == ReusePlanKind::kFullInputRewind ? whole.kind : ReusePlanKind::kStandard;
    choices_.push_back(std::move(*longer));
  }
  choices_.push_back(std::move(whole));
}

// The longest reuse that ends inside `page`.
std::optional<Reuse> PrefixMatch::partialCopy(int page) const {
  const int start = page * layout_.pageSize;
  const TokenSpan wanted = request_.keys().subspan(start, std::min(layout_.pageSize, request_.length() - start));
  Reuse best;
  const auto consider = [&](const BlockHash& hash, int shared) {
    const int length = std::min({start + shared, start + layout_.pageSize - 1, limit_});
    if (length <= std::max(best.length, start)) return;
    std::optional<std::vector<PageId>> pages = cache_.index().findInEveryGroup(hash);
    if (!pages) return;
    best = {.length = length, .matched = start + shared, .partial = std::move(*pages), .tailHash = hash};
  };

  if (page < std::ssize(path_)) {
    int tried = 0;
    cache_.tree().visitNearestChildren(*path_[page], wanted, [&](const PrefixNode& child) {
      const int shared = commonLength(child.tokens, wanted);
      consider(child.hash, shared);
      return best.length == 0 && shared > 0 && ++tried < kSiblingsToTry;
    });
  }
  // The disk can only be asked for a prefix by name.
  for (int shared = static_cast<int>(wanted.size()); cache_.index().lowerTier() != nullptr && shared > 0; --shared) {
    consider(request_.digest(start + shared), shared);
  }
  if (best.length == 0) return std::nullopt;

  auto pages = bindPrefix(request_.chain().pages(), best.length, layout_.pageSize, cache_.index());
  if (!pages) return std::nullopt;
  best.pages = std::move(*pages);
  best.demand = pageDemand(best.pages, request_.length(), layout_.pageSize);
  return best;
}

bool PrefixMatch::nextWasLost(Loss loss) const {
  if (common_ >= limit_) return false;
  const PrefixTree& tree = cache_.tree();
  const auto later = request_.chain().pages().subspan(common_ / layout_.pageSize);
  const auto lost = [&](const BlockHash& hash) { return tree.remembers(hash, loss); };
  return std::ranges::any_of(later.first(std::min<size_t>(later.size(), kGhostsToTry)), lost) ||
         lost(request_.digest(request_.length()));
}

ReuseStop PrefixMatch::reasonFor(int reused) const {
  if (!usesCache(config_, request_)) return ReuseStop::kBypass;
  // A hit that had to be given up, since its pins did not fit, made room like any eviction.
  if (reused < choices_.front().length) return ReuseStop::kEvicted;
  if (draftStop_) return *draftStop_;
  if (evicted_) return ReuseStop::kEvicted;

  int reach = std::min(common_, limit_);
  if (layout_.recurrent() && reused < reach) {
    if (longestCheckpoint_ <= reused) return ReuseStop::kNoSnapshot;
    return layout_.hasWindows() ? ReuseStop::kWindowGone : ReuseStop::kEvicted;
  }
  if (!config_.partialReuse) reach -= reach % layout_.pageSize;
  if (mode_ != ReusePlanMode::kSpec && layout_.hasWindows() && reused < reach) return ReuseStop::kWindowGone;
  // With no full attention, the tokens leave the tree along with their state.
  if (nextWasLost(Loss::kNotKept)) return layout_.recurrent() ? ReuseStop::kNoSnapshot : ReuseStop::kWindowGone;
  return diverges_ && common_ > 0 && common_ <= limit_ ? ReuseStop::kDiverged : ReuseStop::kNewText;
}

CacheExplanation PrefixMatch::explain(const Reuse& chosen) const {
  const ReuseSource tier = chosen.readsDisk() ? ReuseSource::kDisk : ReuseSource::kMemory;
  const ReuseStop reason = reasonFor(chosen.length);
  return {.mode = mode_,
          .kind = chosen.kind,
          .matchedTokens = chosen.matched,
          .reusedTokens = chosen.length,
          .computedTokens = request_.length() - chosen.length,
          .source = chosen.length > 0 ? tier : ReuseSource::kNone,
          .reason = reason,
          .divergedAt = reason == ReuseStop::kDiverged ? common_ : 0};
}

}  // namespace reprise
