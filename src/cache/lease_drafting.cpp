#include <algorithm>
#include <utility>

#include "base/error.h"
#include "cache/lease_state.h"

namespace reprise {

// False if the disk fails it.
bool LeaseState::startDraft(const Reuse& reuse) {
  const bool intact = bindTable(layout_.draftPool(), reuse);
  replay_ = reuse.replay;
  replayedPages_ = reuse.replayedPages;
  for (const BlockRef page : replayedPages_) cache_.hold(page);
  drafted_ = computed_;
  if (!reuse.snapshot) return intact;

  // The checkpoint's last slot depends on this request's next token.
  --drafted_;
  if (reuse.draftCheckpointOnDisk && !state_.disk->loadDraftCheckpoint(reuse.tailHash, slot_)) return false;
  const int source = reuse.draftCheckpointOnDisk ? slot_ : static_cast<int>(*reuse.snapshot);
  state_.draftCheckpoints.restore(source, draftPages(), computed_);
  state_.draftCheckpoints.copyHiddenRow(source, slot_);
  return intact;
}

void LeaseState::setDrafted(int slots) {
  const int most = drafts_ ? std::min(runEnd_ + guesses_, request_.length() - 1) : 0;
  if (slots > most)
    fail(ErrorKind::kInternal, "{} draft slots cannot be final, since only {} can be known.", slots, most);
  drafted_ = std::max(drafted_, slots);
}

// The replay has made the same bits again, so the lease keeps the published pages and gives back its own.
void LeaseState::finishReplay() {
  if (replayedPages_.empty() || computed_ < replay_->pathBlockCount * layout_.pageSize) return;
  for (const BlockRef page : replayedPages_) {
    const PageId own = std::exchange(tables_[page.pool][replay_->pathBlockCount - 1], PageId{page.id});
    cache_.release({page.pool, static_cast<int>(own)});
  }
  replayedPages_.clear();
}

void LeaseState::publishDraftPages() {
  if (drafted_ == 0 || publishedPages() == 0) return;
  // The reused pages are a record only together with the page that their last slot looked into.
  if (replay_ &&
      (publishedPages() < replay_->pathBlockCount || path_[replay_->pathBlockCount]->hash != replay_->terminalHash))
    return;
  if (publishedDraftPages_ == 0) cache_.draftPaths().insert(path_[1]->hash);
  const int end = std::min(publishedPages() - 1, drafted_ / layout_.pageSize);
  for (; publishedDraftPages_ < end; ++publishedDraftPages_) publishPage(layout_.draftPool(), publishedDraftPages_);
}

// Adds the head's state to a node's snapshot, which a request that did not draft may have published.
void LeaseState::attachDraftCheckpoint(PrefixNode& node, int rowSlot) {
  if (!drafts_ || node.hasDraftCheckpoint || drafted_ < node.length - 1) return;
  const int snapshot = node.blocks[layout_.slotPool()];
  state_.draftCheckpoints.capture(snapshot, draftPages(), node.length);
  state_.draftCheckpoints.copyHiddenRow(rowSlot, snapshot);
  node.hasDraftCheckpoint = true;
}

}  // namespace reprise
