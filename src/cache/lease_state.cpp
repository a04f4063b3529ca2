#include "cache/lease_state.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"

namespace reprise {

int blocksToTake(const CacheLayout& layout, const Reuse& reuse, int length, int pool) {
  if (pool == layout.slotPool()) return 1;
  if (pool == layout.draftPool()) return reuse.draftDemand;
  const std::vector<PageId>& table = reuse.pages[pool];
  const auto shared = std::ranges::count_if(table, [](PageId page) { return page != kNoPage && page != kPageOnDisk; });
  // A window never holds all of its demand at once.
  const int peak = layout.peakBlocks(pool, length, layout.maxRun);
  return std::min(reuse.demand[pool], peak - static_cast<int>(shared));
}

LeaseState::LeaseState(CacheState& state, CacheRequest& request, int common, int reused)
    : state_(state),
      layout_(state.layout),
      cache_(state.blocks),
      request_(request),
      keep_(layout_, state.config, request, common, reused),
      computed_(reused),
      runEnd_(reused),
      pagePools_(layout_.groupCount()),
      tables_(layout_.poolCount()),
      drafts_(usesDraft(layout_, request)) {
  std::iota(pagePools_.begin(), pagePools_.end(), 0);
  if (drafts_) pagePools_.push_back(layout_.draftPool());
  const int maxPages = ceilDiv(request.maxLength(), layout_.pageSize);
  for (const int pool : pagePools_) tables_[pool].reserve(maxPages);
  path_.reserve(maxPages + 1);
  orders_.reserve(layout_.maxGuesses);
  state.leases.push_back(this);
  ++state.epoch;
}

LeaseState::~LeaseState() {
  limitGuesses(0);
  forEachHeld([&](BlockRef block) { cache_.release(block); });
  if (publishes()) cache_.release(*path_.back());
  std::erase(state_.leases, this);
  ++state_.epoch;
}

bool LeaseState::start(const Reuse& reuse) {
  // All is pinned before anything is taken, which may evict.
  sources_ = reuse.blocksInMemory(layout_);
  sources_.reserve(layout_.poolCount());
  for (const BlockRef source : sources_) cache_.hold(source);

  // Reading on past a damaged entry clears out the others too.
  bool intact = true;
  for (int group = 0; group < layout_.groupCount(); ++group) {
    intact &= bindTable(group, reuse);
    if (reuse.partial.empty()) continue;
    const BlockRef own{group, static_cast<int>(tables_[group][computed_ / layout_.pageSize])};
    intact &= fill(own, static_cast<int>(reuse.partial[group]), reuse.tailHash);
  }
  if (layout_.recurrent()) slot_ = cache_.take(layout_.slotPool());
  if (reuse.snapshot) intact &= fill({layout_.slotPool(), slot_}, static_cast<int>(*reuse.snapshot), reuse.tailHash);
  if (drafts_) intact &= startDraft(reuse);
  if (!intact) return false;

  if (usesCache(state_.config, request_)) publishStart(reuse);
  cache_.tidy();
  return true;
}

// Shares or loads the reused pages, and takes those that the request needs after them. False if the disk fails it.
bool LeaseState::bindTable(int pool, const Reuse& reuse) {
  const bool draft = pool == layout_.draftPool();
  const auto hashes = request_.chain().pages();
  std::vector<PageId>& table = tables_[pool];
  int toTake = blocksToTake(layout_, reuse, request_.length(), pool);
  bool intact = true;
  for (const PageId page : draft ? reuse.draftPages : reuse.pages[pool]) {
    if (page == kPageOnDisk) {
      --toTake;
      const BlockHash& hash = hashes[table.size() + (draft ? 1 : 0)];
      table.push_back(PageId{cache_.take(pool)});
      intact &= state_.disk->load(hash, {pool, static_cast<int>(table.back())});
    } else {
      if (page != kNoPage) cache_.hold({pool, static_cast<int>(page)});
      table.push_back(page);
    }
  }
  growTable(pool, static_cast<int>(table.size()) + toTake);
  return intact;
}

// Copies `source` into a private block, from memory or else from the disk.
bool LeaseState::fill(BlockRef block, int source, const BlockHash& hash) {
  if (source < 0) return state_.disk->load(hash, block);
  state_.storage.copy(block.pool, source, block.id);
  return true;
}

void LeaseState::growTable(int pool, int pages) {
  while (std::ssize(tables_[pool]) < pages) tables_[pool].push_back(PageId{cache_.take(pool)});
}

bool LeaseState::prepare(int count) {
  if (count <= 0 || count > request_.length() - computed_) {
    fail(ErrorKind::kInternal, "cannot run {} tokens from {} of {}.", count, computed_, request_.length());
  }
  limitGuesses(0);
  const int pages = ceilDiv(computed_ + count, layout_.pageSize);
  for (const int pool : pagePools_) {
    if (pages - std::ssize(tables_[pool]) <= cache_.pool(pool).available()) continue;
    if (state_.leases.size() == 1) state_.failToFit(sequenceOf(computed_ + count), pool);
    return false;
  }
  for (const int pool : pagePools_) growTable(pool, pages);
  runEnd_ = computed_ + count;
  orderSnapshots();
  return true;
}

int LeaseState::guess(int wanted) {
  limitGuesses(std::max(wanted, 0));
  if (prefilling() || runEnd_ == computed_ || runEnd_ < request_.length()) return 0;
  // The sequence's last token is never computed.
  int most = std::min({wanted, layout_.maxGuesses, request_.maxLength() - 1 - runEnd_});
  for (const int pool : pagePools_) {
    const int64_t pages = std::ssize(tables_[pool]) + cache_.pool(pool).available();
    most = static_cast<int>(std::min<int64_t>(most, pages * layout_.pageSize - runEnd_));
  }
  for (; guesses_ < most; ++guesses_) {
    if (!layout_.recurrent()) continue;
    const std::optional<int> slot = takeSlotForGuess();
    if (!slot) break;
    orders_.push_back({runEnd_ + guesses_, *slot});
    ++state_.slotsOfGuesses;
  }
  for (const int pool : pagePools_) {
    growTable(pool, ceilDiv(runEnd_ + guesses_, layout_.pageSize));
  }
  return guesses_;
}

// Snapshots spread into the slots that were planned for guesses, and must give those back, but no others.
std::optional<int> LeaseState::takeSlotForGuess() {
  const int pool = layout_.slotPool();
  if (state_.slotsOfGuesses < layout_.guessSlots && cache_.pool(pool).available() > 0) return cache_.take(pool);
  return cache_.takeSpare(pool, Standing::kIncidental);
}

// Gives back the blocks of all guesses but the first `count`.
void LeaseState::limitGuesses(int count) {
  if (guesses_ <= count) return;
  guesses_ = count;
  for (; std::ssize(orders_) > count; orders_.pop_back()) {
    cache_.release({layout_.slotPool(), orders_.back().slot});
    --state_.slotsOfGuesses;
  }
  const int pages = ceilDiv(runEnd_ + count, layout_.pageSize);
  for (const int pool : pagePools_) {
    for (auto& table = tables_[pool]; std::ssize(table) > pages; table.pop_back()) {
      cache_.release({pool, static_cast<int>(table.back())});
    }
  }
}

void LeaseState::orderSnapshots() {
  dropOrders();
  // Where slots are short, those that are only incidental must not get them first.
  for (const bool incidental : {false, true}) {
    for (const KeepPoint& point : keep_.points()) {
      if (!point.snapshot || point.length <= computed_ || point.length > runEnd_) continue;
      if ((point.standing == Standing::kIncidental) != incidental) continue;
      const BlockHash digest = request_.digest(point.length);
      if (drafts_ ? cache_.hasDraftCheckpoint(digest) : cache_.records().findInMemory(digest).has_value()) continue;
      if (const auto slot = cache_.takeSpare(layout_.slotPool(), point.standing))
        orders_.push_back({point.length, *slot});
    }
  }
  std::ranges::sort(orders_, {}, &SnapshotOrder::length);
}

void LeaseState::dropOrders() {
  for (const SnapshotOrder& order : orders_) {
    if (order.slot != kNoBlock) cache_.release({layout_.slotPool(), order.slot});
  }
  orders_.clear();
}

void LeaseState::releaseSources() {
  for (const BlockRef source : sources_) cache_.release(source);
  sources_.clear();
}

void LeaseState::advance(int accepted) {
  if (runEnd_ == computed_) fail(ErrorKind::kInternal, "no run has been prepared.");
  if (accepted < 0 || accepted > std::min(guesses_, request_.length() - runEnd_)) {
    fail(ErrorKind::kInternal, "cannot keep {} of {} guesses, with {} appended.", accepted, guesses_,
         request_.length() - runEnd_);
  }
  if (layout_.recurrent() && accepted < guesses_) std::swap(slot_, orders_[accepted].slot);
  runEnd_ += accepted;
  limitGuesses(0);
  const int from = std::exchange(computed_, runEnd_);
  const bool prefilled = from < request_.promptLength();
  if (prefilled) ++state_.epoch;
  drafted_ = std::min(drafted_, computed_);
  finishReplay();
  if (publishes()) publishRun(from);
  releaseStale(from);
  if (publishes() && prefilled && !prefilling() && !request_.history().prefilled) completePrefill();
}

void LeaseState::releaseStale(int from) {
  for (int group = 0; group < layout_.groupCount(); ++group) {
    const WindowGroup& window = layout_.groups[group].window;
    const int end = stalePages(window, computed_, layout_.pageSize).end;
    for (int page = stalePages(window, from, layout_.pageSize).end; page < end; ++page) {
      const int id = static_cast<int>(std::exchange(tables_[group][page], kNoPage));
      cache_.pool(group).rate(id, keep_.rate(group, page));
      cache_.release({group, id});
    }
  }
}

bool LeaseState::promises(const CacheRequest& waiting) {
  if (!publishes() || !prefilling() || waiting.options().root != request_.options().root) return false;
  if (usesDraft(layout_, waiting) && !drafts_) return false;
  const int common =
      commonLength(request_.keys().first(request_.promptLength()), waiting.keys().first(reuseLimitOf(waiting)));
  const int fork = common / layout_.pageSize * layout_.pageSize;
  if (fork <= publishedPages() * layout_.pageSize) return false;
  if (layout_.plain()) return true;

  if (fork > computed_ && !keep_.hasPointIn(fork - 1, common)) keep_.addFork(fork);
  const bool commitsEveryWindow = keep_.policy() == BlockReusePolicy::kAllReusable && !state_.config.swaScratch;
  return (commitsEveryWindow && !layout_.recurrent()) || keep_.hasPointIn(computed_, common);
}

}  // namespace reprise
