#pragma once

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "cache/block_hash.h"

namespace reprise {

// The results that were used last, for work beside which a linear search costs nothing. Any thread may call it.
template <class Value>
class Memo {
 public:
  explicit Memo(size_t capacity) : capacity_(capacity) {}

  std::optional<Value> find(const BlockHash& key) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(entries_, key, &Entry::first);
    if (found == entries_.end()) return std::nullopt;
    std::rotate(found, found + 1, entries_.end());
    return entries_.back().second;
  }

  void add(const BlockHash& key, Value value) {
    const std::lock_guard lock(mutex_);
    if (std::ranges::count(entries_, key, &Entry::first) > 0) return;
    if (entries_.size() == capacity_) entries_.erase(entries_.begin());
    entries_.emplace_back(key, std::move(value));
  }

 private:
  using Entry = std::pair<BlockHash, Value>;

  const size_t capacity_;
  std::mutex mutex_;
  std::vector<Entry> entries_;  // the one used longest ago first
};

}  // namespace reprise
