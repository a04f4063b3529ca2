#include <algorithm>
#include <iterator>
#include <utility>

#include "base/numbers.h"
#include "cache/lease_state.h"

namespace reprise {

int LeaseState::publishableLength() const {
  const bool all = request_.options().commit == CommitPolicy::kIncludingGeneratedTokens;
  return all ? computed_ : std::min(computed_, request_.promptLength());
}

bool LeaseState::isPrivate(int group, int page) const {
  const PageId id = tables_[group][page];
  return id != kNoPage && cache_.pool(group)[static_cast<int>(id)].node == nullptr;
}

// The keys of the page in which a prefix ends.
TokenSpan LeaseState::tailOf(int length) const {
  return request_.keys().first(length).subspan((length - 1) / layout_.pageSize * layout_.pageSize);
}

// Calls visit(block, page) for what is published of a point's sinks, window, partial page and snapshot.
void LeaseState::forEachBlockOf(const KeepPoint& point, auto visit) const {
  if (point.length / layout_.pageSize > publishedPages()) return;
  const int last = (point.length - 1) / layout_.pageSize;
  const auto visitIn = [&](const PrefixNode& node, int pool, int page) {
    if (node.blocks[pool] != kNoBlock) visit(BlockRef{pool, node.blocks[pool]}, page);
  };
  for (int group = 0; group < layout_.groupCount(); ++group) {
    if (layout_.isGlobal(group)) continue;
    const int sinks = std::min(layout_.groups[group].window.sinkPages, last + 1);
    for (const PageRange range : {PageRange{0, sinks}, keep_.windowAt(point, group)}) {
      const int end = std::min(range.end, publishedPages());
      for (int page = range.begin; page < end; ++page) visitIn(*path_[page + 1], group, page);
    }
  }
  const PrefixNode* tail = cache_.tree().child(*path_[last], tailOf(point.length));
  if (tail == nullptr) return;
  const bool partial = point.length % layout_.pageSize != 0;
  for (int group = 0; partial && group < layout_.groupCount(); ++group) visitIn(*tail, group, last);
  if (layout_.recurrent()) visitIn(*tail, layout_.slotPool(), last);
}

// Calls visit(block, rating) for the published blocks that the lease holds or its points need, for some more than once.
void LeaseState::forEachRating(auto visit) const {
  for (const int pool : pagePools_) {
    for (int page = 0; page < publishedPages(); ++page) {
      if (tables_[pool][page] == kNoPage || isPrivate(pool, page)) continue;
      visit(BlockRef{pool, static_cast<int>(tables_[pool][page])}, keep_.rate(pool, page));
    }
  }
  for (const KeepPoint& point : keep_.points()) {
    forEachBlockOf(point, [&](BlockRef block, int page) { visit(block, keep_.rate(point, block.pool, page)); });
  }
}

// Finds the reused pages in the tree, and publishes what came from the disk.
void LeaseState::publishStart(const Reuse& reuse) {
  for (const BlockRef source : sources_) {
    const int page = (cache_[source].node->length - 1) / layout_.pageSize;
    rateForNow(source, keep_.rate({.length = computed_, .standing = keep_.standing()}, source.pool, page));
    if (source.pool == layout_.slotPool()) attachDraftCheckpoint(*cache_[source].node, slot_);
  }
  releaseSources();
  path_.push_back(&cache_.tree().root(request_.options().root));
  ++path_.back()->holds;
  commit(computed_);
  publishDraftPages();
  if (reuse.snapshot != kSnapshotOnDisk || computed_ > publishableLength()) return;
  const std::optional<int> copy = cache_.takeSpare(layout_.slotPool(), Standing::kProven);
  if (!copy) return;
  orders_.push_back({computed_, *copy});
  state_.storage.copy(layout_.slotPool(), slot_, *copy);
  if (drafts_) state_.draftCheckpoints.copyHiddenRow(slot_, *copy);
  publishTail({.length = computed_, .snapshot = true}, orders_.back().slot);
  dropOrders();
}

void LeaseState::publishRun(int from) {
  const int promptLength = request_.promptLength();
  // Looking at the disk may allocate, so what decode publishes waits for the end.
  writesThrough_ = state_.disk && from < promptLength;
  if (mustCommit(from)) commit(from);
  publishDraftPages();
  auto order = orders_.begin();
  for (const KeepPoint& point : keep_.points()) {
    if (order != orders_.end() && order->length == point.length) publishTail(point, order++->slot);
    const bool endsPrompt = point.length == promptLength && from < promptLength && !prefilling();
    if (endsPrompt && !layout_.recurrent()) publishTail(point, slot_);
  }
  dropOrders();
  if (writesThrough_) savePartialPages(from);
  writesThrough_ = false;
}

bool LeaseState::mustCommit(int from) const {
  if (keep_.policy() == BlockReusePolicy::kAllReusable)
    return publishableLength() / layout_.pageSize > publishedPages();
  const auto passed = [&](const KeepPoint& point) { return from < point.length && point.length <= computed_; };
  if (std::ranges::any_of(keep_.points(), passed)) return true;
  for (int group = 0; group < layout_.groupCount(); ++group) {
    const WindowGroup& window = layout_.groups[group].window;
    const int end = stalePages(window, computed_, layout_.pageSize).end;
    for (int page = stalePages(window, from, layout_.pageSize).end; page < end; ++page) {
      if (isPrivate(group, page) && keep_.keeps(group, page)) return true;
    }
  }
  return false;
}

// Publishes the full pages that are worth keeping. The latest run began at `from`.
void LeaseState::commit(int from) {
  const int pageSize = layout_.pageSize;
  for (int page = publishedPages(); page < publishableLength() / pageSize; ++page) {
    PrefixNode& node =
        cache_.tree().extend(*path_.back(), tailOf((page + 1) * pageSize), request_.chain().pages()[page]);
    ++node.holds;
    --path_.back()->holds;
    path_.push_back(&node);
    for (int group = 0; group < layout_.groupCount(); ++group) {
      if (layout_.isGlobal(group) || page < layout_.groups[group].window.sinkPages) publishPage(group, page);
    }
    dropCoveredPage(node);
  }

  for (int group = 0; group < layout_.groupCount(); ++group) {
    if (layout_.isGlobal(group)) continue;
    const WindowGroup& window = layout_.groups[group].window;
    const PageRange scratch =
        state_.config.swaScratch ? scratchPages(window, from, computed_, pageSize, layout_.maxGuesses) : PageRange();
    const bool all = keep_.policy() == BlockReusePolicy::kAllReusable;
    for (int page = stalePages(window, from, pageSize).end; page < publishedPages(); ++page) {
      if ((all && !scratch.contains(page)) || keep_.keeps(group, page)) publishPage(group, page);
    }
  }
}

void LeaseState::publishPage(int pool, int page) {
  if (!isPrivate(pool, page)) return;
  const bool draft = pool == layout_.draftPool();
  PrefixNode& node = *path_[page + (draft ? 2 : 1)];
  const int id = cache_.publish(node, {pool, static_cast<int>(tables_[pool][page])});
  tables_[pool][page] = PageId{id};
  rateForNow({pool, id}, keep_.rate(pool, page));
  for (const KeepPoint& point : keep_.points()) {
    if (draft || layout_.isGlobal(pool) || !keep_.windowAt(point, pool).contains(page)) continue;
    rateForNow({pool, id}, keep_.rate(point, pool, page));
  }
  if (writesThrough_) state_.disk->save(node, pool, DiskStore::WhenFull::kSkip);
}

// Publishes a point's partial page and snapshot, all or nothing. The snapshot is taken from `slot`, which is then
// kNoBlock. A lease that is ending gives its own page away; any other needs a copy.
void LeaseState::publishTail(const KeepPoint& point, int& slot, std::optional<Ending> ending) {
  const int page = (point.length - 1) / layout_.pageSize;
  const bool partial = point.length % layout_.pageSize != 0;
  if (!layout_.recurrent() && (!partial || !state_.config.partialReuse)) return;
  const BlockHash digest = request_.digest(point.length);
  // The disk finds a page only by its exact name, so it needs this one even where memory can do without.
  for (int group = 0; layout_.plain() && state_.disk && group < layout_.groupCount(); ++group) {
    state_.disk->save(digest, {group, static_cast<int>(tables_[group][page])}, DiskStore::WhenFull::kWait);
  }
  if (ending != Ending::kSaved && coveredByLongerPage(point.length)) return;
  if (partial && !gatherPartialPages(point, ending.has_value())) return;

  PrefixNode& node = cache_.tree().extend(*path_[page], tailOf(point.length), digest);
  const int rowSlot = slot;
  if (layout_.recurrent()) sources_.push_back({layout_.slotPool(), std::exchange(slot, kNoBlock)});
  for (BlockRef& block : sources_) {
    if (cache_[block].node == nullptr) block.id = cache_.publish(node, block);
    if (block.pool == layout_.slotPool()) attachDraftCheckpoint(node, rowSlot);
    rateForNow(block, keep_.rate(point, block.pool, page));
    if (writesThrough_) state_.disk->save(node, block.pool, DiskStore::WhenFull::kSkip);
  }
  dropCoveredPage(node);
  releaseSources();
}

// Adds to `sources_` a page of each group that starts with the point's last tokens, or adds nothing and returns false.
bool LeaseState::gatherPartialPages(const KeepPoint& point, bool ending) {
  const int page = point.length / layout_.pageSize;
  const PrefixNode* existing = cache_.tree().child(*path_[page], tailOf(point.length));
  for (int group = 0; group < layout_.groupCount(); ++group) {
    if (existing == nullptr || existing->blocks[group] == kNoBlock) continue;
    sources_.push_back({group, existing->blocks[group]});
    cache_.hold(sources_.back());
  }
  // With no block held, the node may be evicted below.
  if (sources_.empty()) existing = nullptr;

  for (int group = 0; group < layout_.groupCount(); ++group) {
    if (existing != nullptr && existing->blocks[group] != kNoBlock) continue;
    PageId& own = tables_[group][page];
    if (ending && isPrivate(group, page)) {
      sources_.push_back({group, static_cast<int>(std::exchange(own, kNoPage))});
      continue;
    }
    // With full attention alone, the page itself will do as well once the lease ends, so a copy is not worth much.
    const Standing standing = layout_.plain() ? Standing::kIncidental : point.standing;
    const std::optional<int> copy = own != kNoPage ? cache_.takeSpare(group, standing) : std::nullopt;
    if (!copy) {
      releaseSources();
      return false;
    }
    sources_.push_back({group, *copy});
    state_.storage.copy(group, static_cast<int>(own), *copy);
  }
  return true;
}

bool LeaseState::coveredByLongerPage(int length) const {
  if (!layout_.plain()) return false;
  const TokenSpan tail = tailOf(length);
  bool covered = false;
  cache_.tree().visitNearestChildren(*path_[length / layout_.pageSize], tail, [&](const PrefixNode& child) {
    if (commonLength(child.tokens, tail) < std::ssize(tail)) return false;
    covered = child.tokens.size() > tail.size();
    return !covered;
  });
  return covered;
}

// With full attention alone, a page does all that the start of it did.
void LeaseState::dropCoveredPage(const PrefixNode& node) {
  if (!layout_.plain()) return;
  const PrefixNode* shorter = cache_.tree().shorterSibling(node);
  if (shorter == nullptr) return;
  const BlockRef page{0, shorter->blocks[0]};
  // It can be missed only once the longer page has been evicted.
  if (cache_[page].holds == 0) cache_.discard(page, Loss::kEvicted);
}

void LeaseState::completePrefill() {
  request_.history().prefilled = true;
  const int promptLength = request_.promptLength();
  const int messageEnd = request_.options().lastMessageEnd;
  const int length = messageEnd > 0 && messageEnd < promptLength ? messageEnd : promptLength;
  PrefixNode& node = *path_[length / layout_.pageSize];
  node.turnLength = length;
  node.turnDigest = request_.digest(length);
  if (keep_.policy() == BlockReusePolicy::kPerConversation) {
    state_.conversations.completeTurn(request_.options(), turnState());
  }
}

std::vector<BlockRef> LeaseState::turnState() const {
  std::vector<BlockRef> blocks;
  for (const KeepPoint& point : keep_.points()) {
    forEachBlockOf(point, [&](BlockRef block, int) {
      if (point.ofTurn && !layout_.isGlobal(block.pool)) blocks.push_back(block);
    });
  }
  return blocks;
}

void LeaseState::end(Ending ending) {
  limitGuesses(0);
  dropOrders();
  const int length = publishes() ? publishableLength() : 0;
  if (length == 0) return;
  // The slot is no longer needed, so this snapshot costs no copy.
  const bool wanted = ending != Ending::kFinished || state_.config.snapshots == SnapshotMode::kAuto;
  const bool snapshot = layout_.recurrent() && length == computed_ && wanted;
  const KeepPoint& point = keep_.addEnd(length, snapshot);
  commit(computed_);
  publishDraftPages();
  if (state_.disk) savePartialPages(0);
  if (snapshot || !layout_.recurrent()) publishTail(point, slot_, ending);

  rateAll();
  if (keep_.policy() == BlockReusePolicy::kPerConversation && request_.history().prefilled) {
    state_.conversations.addToLastTurn(request_.options(), turnState());
  }
  if (state_.disk) saveToDisk();
}

// Until the lease ends and the pool makes room for it, nothing of it counts as proven.
void LeaseState::rateForNow(BlockRef block, Rating rating) {
  rating.standing = std::min(rating.standing, Standing::kNamed);
  cache_.pool(block.pool).rate(block.id, rating);
}

void LeaseState::rateAll() {
  for (int pool = 0; pool < layout_.poolCount(); ++pool) {
    BlockPool& blocks = cache_.pool(pool);
    blocks.tick();
    int newlyProven = 0;
    // Rating a block as it is counted keeps it from being counted twice.
    const auto rate = [&](BlockRef block, const Rating& rating) {
      if (block.pool != pool) return;
      newlyProven += rating.standing == Standing::kProven && !blocks.isProven(block.id);
      blocks.rate(block.id, rating);
    };
    forEachRating(rate);
    if (newlyProven == 0) continue;
    blocks.makeRoomForProven(newlyProven);
    forEachRating(rate);
  }
}

// The disk finds a page only by its exact name. So a page in which a message ends, after `from`, is also saved under
// the name of that prefix. Recurrent models have a snapshot there, which brings its own partial page.
void LeaseState::savePartialPages(int from) {
  if (layout_.recurrent() || !state_.config.partialReuse || state_.config.snapshots != SnapshotMode::kAuto) return;
  const auto saveAt = [&](int length) {
    if (length <= from || length > publishableLength() || length % layout_.pageSize == 0) return;
    const int page = length / layout_.pageSize;
    const BlockHash digest = request_.digest(length);
    for (int group = 0; group < layout_.groupCount(); ++group) {
      const PageId own = tables_[group][page];
      const int published = page < publishedPages() ? path_[page + 1]->blocks[group] : kNoBlock;
      const int id = own != kNoPage ? static_cast<int>(own) : published;
      if (id != kNoBlock) state_.disk->save(digest, {group, id}, DiskStore::WhenFull::kWait);
    }
  };
  const CacheRequestOptions& options = request_.options();
  saveAt(options.systemEnd);
  saveAt(options.lastMessageEnd);
  std::ranges::for_each(options.otherPoints, saveAt);
}

// The disk drops what was used longest ago, and a prefix is useless without its first pages, so those come last.
void LeaseState::saveToDisk() {
  const auto save = [&](const PrefixNode& node, int pool) {
    state_.disk->save(node, pool, DiskStore::WhenFull::kWait);
  };
  for (int group = 0; group < layout_.groupCount(); ++group) {
    for (int page = 0; !layout_.isGlobal(group) && page < publishedPages(); ++page) {
      if (path_[page + 1]->blocks[group] != kNoBlock && !keep_.keeps(group, page)) save(*path_[page + 1], group);
    }
  }
  for (const KeepPoint& point : keep_.points()) {
    forEachBlockOf(point, [&](BlockRef block, int) { save(*cache_[block].node, block.pool); });
  }
  for (int page = publishedPages() - 1; page >= 0; --page) {
    for (int group = 0; group < layout_.groupCount(); ++group) {
      if (layout_.isGlobal(group)) save(*path_[page + 1], group);
    }
    if (page < publishedDraftPages_) save(*path_[page + 2], layout_.draftPool());
  }
}

std::vector<BlockRef> LeaseState::blocksAtEnd() const {
  std::vector<BlockRef> blocks;
  for (int group = 0; group < layout_.groupCount(); ++group) {
    for (int page = 0; layout_.isGlobal(group) && page < publishedPages(); ++page) {
      blocks.push_back({group, path_[page + 1]->blocks[group]});
    }
  }
  for (const PageId page : draftPages().first(publishedDraftPages_)) {
    blocks.push_back({layout_.draftPool(), static_cast<int>(page)});
  }
  forEachBlockOf({.length = computed_}, [&](BlockRef block, int) { blocks.push_back(block); });
  return blocks;
}

}  // namespace reprise
