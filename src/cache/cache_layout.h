#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "cache/block_index.h"

namespace reprise {

// All that the cache knows of a model. Pools are numbered: the page groups, the recurrent slots, then a draft head's
// pages.
struct CacheLayout {
  struct Group {
    WindowGroup window;
    int pages = 0;
    size_t pageBytes = 0;
    int keep = 0;  // above 0, a soft size: past it, evicting comes before touching fresh memory
  };

  // An EAGLE or MTP head: one layer of full attention, whose slot i depends on hidden row i and on token i + 1.
  struct Draft {
    int pages = 0;  // 0 without a head
    size_t pageBytes = 0;
    int keep = 0;
    size_t hiddenRowBytes = 0;
    BlockHash digest;  // of all that changes its state
  };

  int pageSize = 0;
  int context = 0;  // tokens in one sequence
  int maxRun = 0;   // tokens that one sequence computes in one step
  std::vector<Group> groups;
  int slots = 0;  // for running sequences and snapshots alike; 0 without recurrent layers
  size_t slotBytes = 0;
  int maxGuesses = 0;  // rows that may follow a run, and be rewound
  int guessSlots = 0;  // how many of `slots` are planned for rewinding guesses
  Draft draft;

  int groupCount() const { return static_cast<int>(groups.size()); }
  bool recurrent() const { return slots > 0; }
  bool hasDraft() const { return draft.pages > 0; }
  int poolCount() const { return groupCount() + (recurrent() ? 1 : 0) + (hasDraft() ? 1 : 0); }
  bool isGlobal(int pool) const { return pool < groupCount() && groups[pool].window.window == 0; }
  bool hasWindows() const;
  // Full attention alone, so that any cached prefix can be reused.
  bool plain() const { return !recurrent() && !hasWindows(); }
  // These are -1 where there is no such pool.
  int slotPool() const { return recurrent() ? groupCount() : -1; }
  int draftPool() const { return hasDraft() ? poolCount() - 1 : -1; }
  int blocksOf(int pool) const { return asGroup(pool).pages; }
  int keepOf(int pool) const { return asGroup(pool).keep; }
  size_t bytesOf(int pool) const { return asGroup(pool).pageBytes; }
  // The most blocks that a sequence of `length` tokens holds at once, in runs of up to `run` and with no guesses.
  int peakBlocks(int pool, int length, int run) const;

 private:
  Group asGroup(int pool) const;
};

// The most pages of a group that a sequence of `length` tokens holds at once. A pool of this size can run it.
int peakPages(const WindowGroup& group, int length, int maxRun, int pageSize);

// The most memory that the manager's own tables take, for each page and for each recurrent slot.
size_t bookkeepingBytesPerPage(int pageSize, int groupCount);
size_t bookkeepingBytesPerSlot(int pageSize, int groupCount, int context);
// And what a draft head adds to each recurrent slot.
size_t draftBytesPerSlot(const CacheLayout::Draft& draft);

// The most nodes that the prefix tree needs.
size_t maxPrefixNodes(const CacheLayout& layout);

// The blocks themselves. The cache calls this only between steps.
class BlockStorage {
 public:
  virtual ~BlockStorage() = default;

  virtual void copy(int pool, int from, int to) = 0;
  virtual void read(int pool, int block, std::span<std::byte> bytes) = 0;
  virtual void write(int pool, int block, std::span<const std::byte> bytes) = 0;
};

}  // namespace reprise
