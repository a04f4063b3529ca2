#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace reprise {

// A hash table of indices into an array that holds the keys, so that a slot takes four bytes. A slot's spare bits hold
// part of the hash, which saves most looks at the keys.
class IdTable {
 public:
  explicit IdTable(size_t count = 0) : slots_(std::bit_ceil(count + count / 2 + 1)) {}

  // The index that `matches` accepts.
  template <class Matches>
  std::optional<int32_t> find(uint32_t hash, Matches matches) const {
    const uint32_t entry = slots_[probe(hash, matches)];
    return entry == 0 ? std::nullopt : std::optional(indexIn(entry));
  }

  // Adds an index below `count`, in place of the one that `matches` accepts.
  template <class Matches>
  void set(uint32_t hash, Matches matches, int32_t index) {
    slots_[probe(hash, matches)] = (hash & ~mask()) | static_cast<uint32_t>(index + 1);
  }

 private:
  uint32_t mask() const { return static_cast<uint32_t>(slots_.size() - 1); }
  int32_t indexIn(uint32_t entry) const { return static_cast<int32_t>(entry & mask()) - 1; }

  template <class Matches>
  uint32_t probe(uint32_t hash, Matches matches) const {
    for (uint32_t slot = hash & mask();; slot = (slot + 1) & mask()) {
      const uint32_t entry = slots_[slot];
      if (entry == 0 || ((entry ^ hash) <= mask() && matches(indexIn(entry)))) return slot;
    }
  }

  std::vector<uint32_t> slots_;
};

}  // namespace reprise
