#include "cache/draft_checkpoints.h"

#include <algorithm>

namespace reprise {

DraftCheckpoints::DraftCheckpoints(const CacheLayout& layout, BlockStorage& storage)
    : layout_(layout), storage_(storage), bytes_(layout.slots * draftBytesPerSlot(layout.draft)) {}

std::span<std::byte> DraftCheckpoints::bytes(int slot) const {
  const size_t size = draftBytesPerSlot(layout_.draft);
  return {bytes_.data() + slot * size, size};
}

void DraftCheckpoints::copyHiddenRow(int from, int to) {
  if (from != to) std::ranges::copy(hiddenRow(from), hiddenRow(to).begin());
}

void DraftCheckpoints::forEachPage(int slot, std::span<const PageId> table, int length, auto visit) const {
  const int full = length / layout_.pageSize;
  const size_t size = layout_.draft.pageBytes;
  if (full > 0) visit(static_cast<int>(table[full - 1]), bytes(slot).first(size));
  if (length % layout_.pageSize != 0) visit(static_cast<int>(table[full]), bytes(slot).subspan(size, size));
}

void DraftCheckpoints::capture(int slot, std::span<const PageId> table, int length) {
  // The bytes go to disk whole, and must hold nothing of the slot's last user.
  std::ranges::fill(bytes(slot).first(2 * layout_.draft.pageBytes), std::byte{});
  forEachPage(slot, table, length,
              [&](int page, std::span<std::byte> into) { storage_.read(layout_.draftPool(), page, into); });
}

void DraftCheckpoints::restore(int slot, std::span<const PageId> table, int length) {
  forEachPage(slot, table, length,
              [&](int page, std::span<std::byte> from) { storage_.write(layout_.draftPool(), page, from); });
}

}  // namespace reprise
