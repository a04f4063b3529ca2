#pragma once

#include <cstring>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "cache/context_cache_manager.h"

namespace reprise::testing {

inline void require(bool holds, const char* claim) {
  if (!holds) throw std::logic_error(std::string("it is not true that ") + claim);
}

// A prefix's state is a stamp that names it, by a hash that owes nothing to the cache's. Stamp i is of i tokens.
using Stamp = uint64_t;

inline Stamp nextStamp(Stamp before, int32_t token) {
  const Stamp mixed = (before + static_cast<Stamp>(token) + 1) * 0x9e3779b97f4a7c15;
  return mixed ^ mixed >> 29;
}

// A model whose pages hold a stamp for each token, and whose slots hold one. So any block says what it is the state of.
class NaiveState : public BlockStorage {
 public:
  explicit NaiveState(const CacheLayout& layout) : layout_(layout) {
    for (int pool = 0; pool < layout.poolCount(); ++pool) {
      pools_.emplace_back(layout.blocksOf(pool), std::vector<Stamp>(layout.bytesOf(pool) / sizeof(Stamp)));
    }
  }

  void copy(int pool, int from, int to) override { block(pool, to) = block(pool, from); }
  void read(int pool, int id, std::span<std::byte> bytes) override {
    require(bytes.size() == layout_.bytesOf(pool), "a whole block is read");
    std::memcpy(bytes.data(), block(pool, id).data(), bytes.size());
  }
  void write(int pool, int id, std::span<const std::byte> bytes) override {
    require(bytes.size() == layout_.bytesOf(pool), "a whole block is written");
    std::memcpy(block(pool, id).data(), bytes.data(), bytes.size());
  }

  // Runs the lease's next `count` tokens.
  void compute(const CacheLease& lease, std::span<const Stamp> stamps, int count) {
    const int end = lease.computed() + count;
    for (int group = 0; group < layout_.groupCount(); ++group) {
      for (int token = lease.computed(); token < end; ++token) cell(lease, group, token) = stamps[token + 1] + group;
    }
    if (!layout_.recurrent()) return;
    for (const SnapshotOrder& order : lease.snapshots()) {
      require(order.length > lease.computed() && order.length <= end, "a snapshot lies in its run");
      block(layout_.slotPool(), order.slot)[0] = stamps[order.length];
    }
    block(layout_.slotPool(), lease.slot())[0] = stamps[end];
  }

  // Runs the draft head up to `end`. Slot i holds stamp i + 2 where that is `known`, and else rubbish.
  void draft(CacheLease& lease, std::span<const Stamp> stamps, int known, int end) {
    for (int slot = lease.drafted(); slot < end; ++slot) {
      cell(lease, layout_.draftPool(), slot) = slot < known ? ~stamps[slot + 2] : 0;
    }
    lease.setDrafted(known);
  }

  // Hands over the hidden rows of a run that ends at `end`.
  void writeRows(CacheLease& lease, std::span<const Stamp> stamps, int end) const {
    if (!layout_.recurrent()) return;
    const auto write = [&](int slot, int length) {
      std::memcpy(lease.hiddenRow(slot).data(), &stamps[length], sizeof(Stamp));
    };
    for (const SnapshotOrder& order : lease.snapshots()) write(order.slot, order.length);
    write(lease.slot(), end);
  }

  void verifyDraft(CacheLease& lease, std::span<const Stamp> stamps) {
    for (int slot = 0; slot < lease.drafted(); ++slot) {
      require(cell(lease, layout_.draftPool(), slot) == ~stamps[slot + 2], "a draft slot has seen the token after it");
    }
    if (!layout_.recurrent() || lease.computed() == 0) return;
    require(std::memcmp(lease.hiddenRow(lease.slot()).data(), &stamps[lease.computed()], sizeof(Stamp)) == 0,
            "a slot has its last hidden row");
  }

  // Checks all that the lease's next `count` tokens read, or with 0 what its next token will find there.
  void verify(const CacheLease& lease, std::span<const Stamp> stamps, int count) {
    const int end = lease.computed() + count;
    for (int group = 0; group < layout_.groupCount(); ++group) {
      const auto [window, sinkPages] = layout_.groups[group].window;
      for (int token = 0; token < end; ++token) {
        const bool seen = window == 0 || token > lease.computed() - window || token < sinkPages * layout_.pageSize;
        if (seen) require(cell(lease, group, token) == stamps[token + 1] + group, "a page holds its prefix's state");
      }
    }
    if (layout_.recurrent() && end > 0) {
      require(block(layout_.slotPool(), lease.slot())[0] == stamps[end], "a slot holds its prefix's state");
    }
  }

 private:
  std::vector<Stamp>& block(int pool, int id) {
    require(id >= 0 && id < layout_.blocksOf(pool), "a block that is used exists");
    return pools_[pool][id];
  }

  Stamp& cell(const CacheLease& lease, int pool, int token) {
    const std::span<const PageId> table = pool == layout_.draftPool() ? lease.draftPages() : lease.pages(pool);
    const size_t page = token / layout_.pageSize;
    require(page < table.size(), "a page table reaches its last token");
    return block(pool, static_cast<int>(table[page]))[token % layout_.pageSize];
  }

  CacheLayout layout_;
  std::vector<std::vector<std::vector<Stamp>>> pools_;
};

}  // namespace reprise::testing
