#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <unordered_set>
#include <vector>

#include "cache/block_hash.h"
#include "cache/cache_request.h"

namespace reprise {

// The tree compares ids, and no part of a digest that fits in one is safe from a collision. So each digest is lent a
// negative id of its own, which stands in the tree for its first token. Hashes and the disk never see these.
class MediaNames {
 public:
  // Writes them into the request's keys. It allocates only for a digest that has none.
  void name(const CacheRequest& request);

  bool worthSweeping() const { return names_.size() >= sweepAt_; }
  // Takes back all the others, so a request that has no lease must be named again.
  void keepOnly(const std::unordered_set<int32_t>& used);

 private:
  static constexpr size_t kLeastSweep = 256;

  std::map<BlockHash, int32_t> names_;
  std::vector<int32_t> free_;
  size_t sweepAt_ = kLeastSweep;
};

}  // namespace reprise
