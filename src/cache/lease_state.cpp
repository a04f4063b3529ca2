#include "cache/lease_state.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"

namespace reprise {

int blocksToTake(const CacheLayout& layout, const Reuse& reuse, int length, int pool) {
  if (pool == layout.slotPool()) return 1;
  const std::vector<PageId>& table = reuse.pages[pool];
  const auto shared = std::ranges::count_if(table, [](PageId page) { return page != kNoPage && page != kPageOnDisk; });
  // A window never holds all of its demand at once.
  const int peak = peakPages(layout.groups[pool].window, length, layout.maxRun, layout.pageSize);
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
      tables_(layout_.groupCount()) {
  const int maxPages = ceilDiv(request.maxLength(), layout_.pageSize);
  for (std::vector<PageId>& table : tables_) table.reserve(maxPages);
  path_.reserve(maxPages + 1);
  state.leases.push_back(this);
  ++state.epoch;
}

LeaseState::~LeaseState() {
  forEachHeld([&](BlockRef block) { cache_.release(block); });
  if (publishes()) cache_.release(*path_.back());
  std::erase(state_.leases, this);
  ++state_.epoch;
}

bool LeaseState::start(const Reuse& reuse) {
  // All is pinned before anything is taken, which may evict.
  sources_ = reuse.blocksInMemory();
  sources_.reserve(layout_.poolCount());
  for (const BlockRef source : sources_) cache_.hold(source);

  // Reading on past a damaged entry clears out the others too.
  bool intact = true;
  for (int group = 0; group < layout_.groupCount(); ++group) {
    std::vector<PageId>& table = tables_[group];
    int toTake = blocksToTake(layout_, reuse, request_.length(), group);
    for (const PageId page : reuse.pages[group]) {
      if (page == kPageOnDisk) {
        --toTake;
        table.push_back(PageId{cache_.take(group)});
        intact &=
            state_.disk->load(request_.chain().pages()[table.size() - 1], {group, static_cast<int>(table.back())});
      } else {
        if (page != kNoPage) cache_.hold({group, static_cast<int>(page)});
        table.push_back(page);
      }
    }
    growTable(group, static_cast<int>(table.size()) + toTake);
    if (reuse.partial.empty()) continue;
    const BlockRef own{group, static_cast<int>(table[computed_ / layout_.pageSize])};
    intact &= fill(own, static_cast<int>(reuse.partial[group]), reuse.tailHash);
  }
  if (layout_.recurrent()) slot_ = cache_.take(layout_.slotPool());
  if (reuse.snapshot) intact &= fill({layout_.slotPool(), slot_}, static_cast<int>(*reuse.snapshot), reuse.tailHash);
  if (!intact) return false;

  if (usesCache(state_.config, request_)) publishStart(reuse);
  cache_.tidy();
  return true;
}

// Copies `source` into a private block, from memory or else from the disk.
bool LeaseState::fill(BlockRef block, int source, const BlockHash& hash) {
  if (source < 0) return state_.disk->load(hash, block);
  state_.storage.copy(block.pool, source, block.id);
  return true;
}

void LeaseState::growTable(int group, int pages) {
  while (std::ssize(tables_[group]) < pages) tables_[group].push_back(PageId{cache_.take(group)});
}

bool LeaseState::prepare(int count) {
  if (count <= 0 || count > request_.length() - computed_) {
    fail(ErrorKind::kInternal, "cannot run {} tokens from {} of {}.", count, computed_, request_.length());
  }
  const int pages = ceilDiv(computed_ + count, layout_.pageSize);
  for (int group = 0; group < layout_.groupCount(); ++group) {
    if (pages - std::ssize(tables_[group]) <= cache_.pool(group).available()) continue;
    if (state_.leases.size() == 1) state_.failToFit(sequenceOf(computed_ + count), group);
    return false;
  }
  for (int group = 0; group < layout_.groupCount(); ++group) growTable(group, pages);
  runEnd_ = computed_ + count;
  orderSnapshots();
  return true;
}

void LeaseState::orderSnapshots() {
  dropOrders();
  // Where slots are short, those that are only incidental must not get them first.
  for (const bool incidental : {false, true}) {
    for (const KeepPoint& point : keep_.points()) {
      if (!point.snapshot || point.length <= computed_ || point.length > runEnd_) continue;
      if ((point.standing == Standing::kIncidental) != incidental) continue;
      if (cache_.records().findInMemory(request_.chain().digest(request_.tokens().first(point.length)))) continue;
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

void LeaseState::advance() {
  if (runEnd_ == computed_) fail(ErrorKind::kInternal, "no run has been prepared.");
  const int from = std::exchange(computed_, runEnd_);
  const bool prefilled = from < request_.promptLength();
  if (prefilled) ++state_.epoch;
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
  const int common =
      commonLength(request_.tokens().first(request_.promptLength()), waiting.tokens().first(reuseLimitOf(waiting)));
  const int fork = common / layout_.pageSize * layout_.pageSize;
  if (fork <= publishedPages() * layout_.pageSize) return false;
  if (layout_.plain()) return true;

  if (fork > computed_ && !keep_.hasPointIn(fork - 1, common)) keep_.addFork(fork);
  const bool commitsEveryWindow = keep_.policy() == BlockReusePolicy::kAllReusable && !state_.config.swaScratch;
  return (commitsEveryWindow && !layout_.recurrent()) || keep_.hasPointIn(computed_, common);
}

}  // namespace reprise
