#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/system.h"
#include "cache/block_hash.h"

namespace reprise {

// An odd multiplier. Anyone can compute a prompt's hash, and could otherwise search for prompts that crowd one place.
inline uint64_t drawHashSecret() { return freshSeed() | 1; }

// A map from BlockHash that allocates only when it outgrows its capacity, since pages are published during decode.
// Inserting or erasing moves the values.
template <class Value>
class HashTable {
 public:
  explicit HashTable(size_t capacity = 0) : slots_(std::bit_ceil(std::max<size_t>(2 * capacity, 8))) {}

  size_t size() const { return size_; }

  void reserve(size_t capacity) {
    if (2 * capacity <= slots_.size()) return;
    for (Slot& slot : std::exchange(slots_, std::vector<Slot>(std::bit_ceil(2 * capacity)))) {
      if (slot.used) slots_[placeOf(slot.key)] = std::move(slot);
    }
  }

  const Value* find(const BlockHash& key) const {
    const Slot& slot = slots_[placeOf(key)];
    return slot.used ? &slot.value : nullptr;
  }
  Value* find(const BlockHash& key) { return const_cast<Value*>(std::as_const(*this).find(key)); }

  // The value under `key`, and whether it is the given one. An earlier one stays.
  std::pair<Value&, bool> insert(const BlockHash& key, Value value) {
    if (Value* earlier = find(key)) return {*earlier, false};
    reserve(++size_);
    Slot& slot = slots_[placeOf(key)];
    slot = {key, std::move(value), true};
    return {slot.value, true};
  }

  bool erase(const BlockHash& key) {
    size_t hole = placeOf(key);
    if (!slots_[hole].used) return false;
    // Closing the gap leaves no tombstones, which would lengthen the probes of a cache that evicts all day.
    for (size_t next = wrap(hole + 1); slots_[next].used; next = wrap(next + 1)) {
      if (wrap(next - homeOf(slots_[next].key)) < wrap(next - hole)) continue;
      slots_[hole] = std::move(slots_[next]);
      hole = next;
    }
    slots_[hole] = {};
    --size_;
    return true;
  }

 private:
  struct Slot {
    BlockHash key;
    Value value{};
    bool used = false;
  };

  size_t wrap(size_t place) const { return place & (slots_.size() - 1); }
  size_t homeOf(const BlockHash& key) const { return (key.words[0] * secret_) >> std::countl_zero(slots_.size() - 1); }

  size_t placeOf(const BlockHash& key) const {
    size_t place = homeOf(key);
    while (slots_[place].used && slots_[place].key != key) place = wrap(place + 1);
    return place;
  }

  std::vector<Slot> slots_;
  size_t size_ = 0;
  uint64_t secret_ = drawHashSecret();
};

}  // namespace reprise
