#pragma once

#include <cstddef>
#include <span>

#include "base/buffer.h"
#include "cache/cache_layout.h"

namespace reprise {

// Recurrent state cannot replay a page. So beside each recurrent slot lies what a draft head needs to go on from there,
// past its record: the last full page, the partial page, and the last hidden row. It is far smaller than the slot.
class DraftCheckpoints {
 public:
  // Both must outlive it.
  DraftCheckpoints(const CacheLayout& layout, BlockStorage& storage);

  std::span<std::byte> bytes(int slot) const;
  std::span<std::byte> hiddenRow(int slot) const { return bytes(slot).last(layout_.draft.hiddenRowBytes); }
  void copyHiddenRow(int from, int to);

  // Copy the pages, for a checkpoint at `length`, out of a sequence's `table` and into it.
  void capture(int slot, std::span<const PageId> table, int length);
  void restore(int slot, std::span<const PageId> table, int length);

 private:
  void forEachPage(int slot, std::span<const PageId> table, int length, auto visit) const;

  const CacheLayout& layout_;
  BlockStorage& storage_;
  Buffer bytes_;
};

}  // namespace reprise
