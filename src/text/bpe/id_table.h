#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace reprise {

// A hash table of indices into an array that holds the keys, so that an entry costs four bytes.
class IdTable {
 public:
  static constexpr int32_t kEmpty = -1;

  explicit IdTable(size_t capacity = 0) : slots_(std::bit_ceil(capacity + capacity / 2 + 1), kEmpty) {}

  // The index that `matches` accepts, or kEmpty.
  template <class Matches>
  int32_t find(uint64_t hash, Matches matches) const {
    return slots_[probe(hash, matches)];
  }

  // Adds `index`, in place of the one that `matches` accepts. The capacity must not be exceeded.
  template <class Matches>
  void set(uint64_t hash, Matches matches, int32_t index) {
    slots_[probe(hash, matches)] = index;
  }

 private:
  template <class Matches>
  size_t probe(uint64_t hash, Matches matches) const {
    const size_t mask = slots_.size() - 1;
    size_t slot = hash & mask;
    while (slots_[slot] != kEmpty && !matches(slots_[slot])) slot = (slot + 1) & mask;
    return slot;
  }

  std::vector<int32_t> slots_;
};

}  // namespace reprise
