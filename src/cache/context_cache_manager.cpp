#include "cache/context_cache_manager.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "cache/cache_state.h"
#include "cache/lease_state.h"
#include "cache/prefix_match.h"

namespace reprise {
namespace {

// A failed read removes its entry, so planning again finds less. Past this many, the disk is left out.
constexpr int kDiskAttempts = 3;

// The first pool in which `needed(pool)` blocks are not available.
std::optional<int> shortPool(const CacheState& state, const CacheRequest& request, int sparePages, auto needed) {
  for (int pool = 0; pool < state.layout.poolCount(); ++pool) {
    if (pool == state.layout.draftPool() && !request.options().drafts) continue;
    const int spare = pool == state.layout.slotPool() ? 0 : sparePages;
    if (needed(pool) + spare > state.blocks.pool(pool).available()) return pool;
  }
  return std::nullopt;
}

// Allocates nothing.
std::optional<int> shortPoolWhenCold(const CacheState& state, const CacheRequest& request, int sparePages) {
  const CacheLayout& layout = state.layout;
  return shortPool(state, request, sparePages,
                   [&](int pool) { return layout.peakBlocks(pool, request.length(), layout.maxRun); });
}

bool fits(const CacheState& state, const Reuse& reuse, const CacheRequest& request, int sparePages) {
  std::vector<int> newPins(state.layout.poolCount());
  for (const BlockRef block : reuse.blocksInMemory(state.layout)) {
    newPins[block.pool] += state.blocks.pool(block.pool)[block.id].holds == 0;
  }
  return !shortPool(state, request, sparePages, [&](int pool) {
    return newPins[pool] + blocksToTake(state.layout, reuse, request.length(), pool);
  });
}

// Null if the disk fails it.
std::unique_ptr<LeaseState> startLease(CacheState& state, CacheRequest& request, const PrefixMatch& match,
                                       const Reuse& reuse) {
  CacheRequest::History& history = request.history();
  if (!history.admitted) {
    history.explanation = match.explain(reuse);
    history.followsUp = history.followsUp || match.followsUp();
    // Only one request carries a conversation on. Others that pass the same place merely share its start.
    if (PrefixNode* node = match.earlierTurn()) node->turnLength = 0;
  }
  auto lease = std::make_unique<LeaseState>(state, request, match.common(), reuse.length);
  if (!lease->start(reuse)) return nullptr;
  history.admitted = true;
  return lease;
}

// Saved prompts that filled a pool would leave no request able to run.
void requireRoomBeside(const CacheState& state, const PinnedPrompt& added) {
  std::vector<std::set<int>> pinned(state.layout.poolCount());
  for (const BlockRef block : added.blocks) pinned[block.pool].insert(block.id);
  for (const PinnedPrompt& earlier : state.saved) {
    for (const BlockRef block : earlier.blocks) pinned[block.pool].insert(block.id);
  }
  for (int pool = 0; pool < state.layout.poolCount(); ++pool) {
    if (std::ssize(pinned[pool]) == state.layout.blocksOf(pool))
      state.failToFit("a request after this saved prompt", pool);
  }
}

// A pin on disk replaces one of the same name, and must not take another head's state out of it.
BlockHash draftPinName(const CacheLayout& layout, const BlockHash& digest) {
  return derivedHash(digest, layout.draft.digest);
}

auto findPinned(auto& saved, const BlockHash& digest) {
  return std::ranges::find(saved, digest, [](const PinnedPrompt& pinned) { return pinned.prompt.digest; });
}

}  // namespace

CacheLease::CacheLease(std::unique_ptr<LeaseState> state) : state_(std::move(state)) {}
CacheLease::CacheLease(CacheLease&& other) noexcept = default;
CacheLease& CacheLease::operator=(CacheLease&& other) noexcept = default;
CacheLease::~CacheLease() = default;

int CacheLease::computed() const { return state_->computed(); }
bool CacheLease::prepare(int count) { return state_->prepare(count); }
int CacheLease::guess(int wanted) { return state_->guess(wanted); }
std::span<const PageId> CacheLease::pages(int group) const { return state_->pages(group); }
int CacheLease::slot() const { return state_->slot(); }
std::span<const SnapshotOrder> CacheLease::snapshots() const { return state_->snapshots(); }
void CacheLease::advance(int accepted) { state_->advance(accepted); }
std::span<const PageId> CacheLease::draftPages() const { return state_->draftPages(); }
int CacheLease::drafted() const { return state_->drafted(); }
void CacheLease::setDrafted(int slots) { state_->setDrafted(slots); }
std::span<std::byte> CacheLease::hiddenRow(int slot) { return state_->hiddenRow(slot); }
void CacheLease::finish() { std::exchange(state_, nullptr)->end(LeaseState::Ending::kFinished); }
void CacheLease::interrupt() { std::exchange(state_, nullptr)->end(LeaseState::Ending::kInterrupted); }

ContextCacheManager::ContextCacheManager(CacheLayout layout, const BlockReuseConfig& config, BlockStorage& storage,
                                         DiskStore* disk)
    : state_(std::make_unique<CacheState>(std::move(layout), config, storage, disk)) {}

ContextCacheManager::~ContextCacheManager() = default;

std::optional<CacheLease> ContextCacheManager::acquire(CacheRequest& request, int sparePages) {
  CacheState& state = *state_;
  const bool alone = state.leases.empty();
  if (alone) sparePages = 0;
  // Only sharing could make it fit, and decode steps add nothing that a waiting prompt shares.
  std::optional<uint64_t>& refusedAt = request.history().refusedAt;
  if (refusedAt == state.epoch && shortPoolWhenCold(state, request, sparePages)) return std::nullopt;

  state.nameMedia(request);
  for (int attempt = 0;; ++attempt) {
    if (state.disk) state.disk->hide(attempt >= kDiskAttempts);
    const PrefixMatch match(state.blocks, state.layout, state.config, request);
    const auto choice = std::ranges::find_if(
        match.choices(), [&](const Reuse& reuse) { return fits(state, reuse, request, sparePages); });
    if (choice == match.choices().end()) break;
    if (auto lease = startLease(state, request, match, *choice)) return CacheLease(std::move(lease));
  }
  if (alone) state.failToFit(sequenceOf(request.length()), shortPoolWhenCold(state, request, 0).value());
  refusedAt = state.epoch;
  return std::nullopt;
}

bool ContextCacheManager::awaitsPublisher(const CacheRequest& waiting) {
  if (!usesCache(state_->config, waiting)) return false;
  state_->nameMedia(waiting);
  return std::ranges::any_of(state_->leases, [&](LeaseState* lease) { return lease->promises(waiting); });
}

SavedPrompt ContextCacheManager::save(CacheLease lease, std::string_view label) {
  CacheState& state = *state_;
  const CacheRequest& request = lease.state_->request();
  if (!usesCache(state.config, request)) {
    fail(ErrorKind::kInvalidInput, "a system prompt cannot be saved without reuse. Drop --no-reuse or `bypass`.");
  }
  if (lease.computed() != request.promptLength()) fail(ErrorKind::kInternal, "only a whole prompt can be saved.");
  const TokenSpan tokens = request.tokens().first(request.promptLength());
  PinnedPrompt pinned{.prompt = {request.digest(request.promptLength()), {tokens.begin(), tokens.end()}}};
  lease.state_->end(LeaseState::Ending::kSaved);
  if (std::optional<SavedPrompt> earlier = findSaved(pinned.prompt.digest)) return *earlier;
  pinned.blocks = lease.state_->blocksAtEnd();
  requireRoomBeside(state, pinned);

  std::vector<BlockHash> keys;
  for (const BlockRef block : pinned.blocks) {
    state.blocks.hold(block);
    pinned.prompt.bytes += state.layout.bytesOf(block.pool);
    if (state.disk) state.disk->listKeys(*state.blocks[block].node, block.pool, keys);
  }
  const SavedPrompt& prompt = state.saved.emplace_back(std::move(pinned)).prompt;
  const BlockHash name = usesDraft(state.layout, request) ? draftPinName(state.layout, prompt.digest) : prompt.digest;
  if (state.disk && !state.disk->store().pin(name, label, keys)) {
    logWarning(
        "the system prompt is saved in memory, but could not be pinned on disk, where saved prompts may take half of "
        "--cache-disk. Raise it, or run `reprise cache clear`.");
  }
  return prompt;
}

std::optional<SavedPrompt> ContextCacheManager::findSaved(const BlockHash& digest) const {
  const auto found = findPinned(state_->saved, digest);
  return found != state_->saved.end() ? std::optional(found->prompt) : std::nullopt;
}

bool ContextCacheManager::releaseSaved(const BlockHash& digest) {
  CacheState& state = *state_;
  const auto found = findPinned(state.saved, digest);
  if (found == state.saved.end()) return false;
  if (state.disk) state.disk->store().unpin(digest);
  if (state.disk && state.layout.hasDraft()) state.disk->store().unpin(draftPinName(state.layout, digest));
  for (const BlockRef block : found->blocks) state.blocks.release(block);
  state.saved.erase(found);
  ++state.epoch;
  return true;
}

PoolUsage ContextCacheManager::usage(int pool) const {
  const BlockPool& blocks = state_->blocks.pool(pool);
  return {.free = blocks.freeCount(), .cached = blocks.available() - blocks.freeCount(), .held = blocks.heldCount()};
}

FreshBlocks ContextCacheManager::freshBlocks(int pool) const {
  const BlockPool& blocks = state_->blocks.pool(pool);
  const int touched = static_cast<int>(blocks.touched().size());
  return {.warm = blocks.warmCount(), .first = touched, .count = std::max(0, blocks.keep() - touched)};
}

void ContextCacheManager::checkInvariants() const { state_->checkInvariants(); }

}  // namespace reprise
