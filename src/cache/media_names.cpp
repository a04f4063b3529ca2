#include "cache/media_names.h"

#include <algorithm>

namespace reprise {

void MediaNames::name(const CacheRequest& request) {
  for (const MediaMark& mark : request.options().media) {
    // With none free, the names in use are those from -1 down.
    const int32_t unused = free_.empty() ? -1 - static_cast<int32_t>(names_.size()) : free_.back();
    const auto [entry, added] = names_.try_emplace(mark.digest, unused);
    if (added && !free_.empty()) free_.pop_back();
    request.setKey(mark.position, entry->second);
  }
}

void MediaNames::keepOnly(const std::unordered_set<int32_t>& used) {
  std::erase_if(names_, [&](const auto& entry) {
    if (used.contains(entry.second)) return false;
    free_.push_back(entry.second);
    return true;
  });
  sweepAt_ = std::max(kLeastSweep, 2 * names_.size());
}

}  // namespace reprise
