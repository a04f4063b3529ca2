#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "cache/cache_layout.h"
#include "cache/cache_request.h"
#include "reprise/block_reuse_config.h"

namespace reprise {

class DiskStore;
class LeaseState;
struct CacheState;

// The step must copy the recurrent state after `length` tokens into `slot`.
struct SnapshotOrder {
  int length = 0;
  int slot = 0;
};

// A running sequence's pages and recurrent slot. Each step is `prepare`, the computing, then `advance`, and none of it
// allocates during decode. Destruction frees the blocks and publishes nothing more, as is right after a failed step.
class CacheLease {
 public:
  explicit CacheLease(std::unique_ptr<LeaseState> state);
  CacheLease(CacheLease&& other) noexcept;
  CacheLease& operator=(CacheLease&& other) noexcept;
  ~CacheLease();

  // The tokens whose state it holds. At first, those that were reused.
  int computed() const;

  // Finds blocks for the next `count` tokens of the request. If a pool lacks them, it returns false and changes
  // nothing: pre-empt a younger sequence, and ask again. With no other lease to pre-empt, it throws kCapacity.
  // A run that is prepared and then not computed may be prepared again, or the lease ended.
  [[nodiscard]] bool prepare(int count);

  // Finds room for guessed tokens after a prepared decode run, and returns for how many of the `wanted`. It takes only
  // what is available, so call it once every lease of the step is prepared. Asking for more keeps what was
  // granted in place; asking for fewer gives the rest back.
  [[nodiscard]] int guess(int wanted);

  // A group's page table from position 0. It reaches at least to the end of the run and its guesses.
  // Stale pages are kNoPage.
  std::span<const PageId> pages(int group) const;
  // The sequence's own recurrent slot, or -1 without recurrent layers. It changes where a guess is rejected.
  int slot() const;
  // For the prepared run and its guesses, in ascending order.
  std::span<const SnapshotOrder> snapshots() const;

  // The prepared run has been computed. Publishes what the policy says, and releases stale pages. The first
  // `accepted` guesses stay, and must have been appended to the request. The others leave no trace.
  void advance(int accepted = 0);

  // The next four are for a request that drafts. The head's page table reaches as far as the others.
  std::span<const PageId> draftPages() const;
  // The head's leading slots that are final. At first `computed`, or one fewer after a hit with recurrent layers.
  int drafted() const;
  // Says that so many have been written from true hidden rows and tokens. Only those are published, so call it before
  // `advance` and before the lease ends.
  void setDrafted(int slots);
  // With recurrent layers, the hidden row of the last token that a recurrent slot has seen. A hit brings that of
  // `slot()`. Write a prefill's orders' rows before `advance`, and that of `slot()` after it.
  std::span<std::byte> hiddenRow(int slot);

  // Each of these publishes all that was completed, and frees the blocks. After it, only destruction is allowed.
  void finish();     // the answer is whole
  void interrupt();  // cancelled or pre-empted; the request may be acquired again

 private:
  friend class ContextCacheManager;
  std::unique_ptr<LeaseState> state_;
};

struct PoolUsage {
  int free = 0;
  int cached = 0;  // published, and held by no lease or saved prompt
  int held = 0;
};

// The free blocks that a pool hands out before it evicts, in that order.
struct FreshBlocks {
  int warm = 0;   // have been used before
  int first = 0;  // the ids [first, first + count) never have, so their memory is untouched
  int count = 0;
};

// The state of a prompt that is pinned in the cache.
struct SavedPrompt {
  BlockHash digest;  // of its tokens, which names it
  std::vector<int32_t> tokens;
  uint64_t bytes = 0;
};

// Owns every page and recurrent slot, and decides what is reused, kept and evicted. One thread uses it and its leases,
// and it must outlive them.
class ContextCacheManager {
 public:
  // `disk` may be null. It and `storage` must outlive the manager. A bad `config` throws.
  ContextCacheManager(CacheLayout layout, const BlockReuseConfig& config, BlockStorage& storage, DiskStore* disk);
  ~ContextCacheManager();

  // Plans, pins, evicts and allocates for the request's tokens so far. If they do not fit, with `sparePages` left in
  // each group for running sequences to grow into, it returns nothing and evicts nothing; asking again in each decode
  // step allocates nothing. With no other lease, no spare is needed, and a request that does not fit throws kCapacity.
  std::optional<CacheLease> acquire(CacheRequest& request, int sparePages = 0);

  // True if a running prefill will publish more of this request's prefix, so that it should not be acquired yet. That
  // prefill is also told to keep its state where the two part. So ask for every waiting request, even one with no room
  // in this step, after the older ones are acquired and before they are prepared.
  bool awaitsPublisher(const CacheRequest& waiting);

  // In place of `finish`, for a lease that has computed just its prompt: pins that state, also on disk, where `label`
  // names it. Saving it twice pins it once. Throws kInvalidInput if reuse is off, or the request bypasses the cache,
  // and kCapacity if saved prompts would fill a pool.
  SavedPrompt save(CacheLease lease, std::string_view label);
  std::optional<SavedPrompt> findSaved(const BlockHash& digest) const;
  // Leaves the state to ordinary eviction. False if no such prompt is saved.
  bool releaseSaved(const BlockHash& digest);

  PoolUsage usage(int pool) const;
  FreshBlocks freshBlocks(int pool) const;
  // Recounts every table from scratch, and throws kInternal at the first leak or contradiction.
  void checkInvariants() const;

 private:
  std::unique_ptr<CacheState> state_;
};

}  // namespace reprise
