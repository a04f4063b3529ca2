#pragma once

#include <cstdint>
#include <list>
#include <unordered_map>
#include <vector>

#include "cache/block_cache.h"
#include "cache/cache_request.h"

namespace reprise {

// The window pages and snapshots that belong to each conversation's last turns. A claim pins nothing: it only keeps
// another conversation's turn limit from discarding the block.
class Conversations {
 public:
  // Past `capacity` conversations, the one that has been quiet longest is forgotten, and its blocks are left to
  // eviction.
  Conversations(BlockCache& cache, int maxTurns, size_t capacity);

  // Adds a turn, and then discards what only the turn that passes the limit had claimed.
  void completeTurn(const CacheRequestOptions& request, std::span<const BlockRef> blocks);
  void addToLastTurn(const CacheRequestOptions& request, std::span<const BlockRef> blocks);

 private:
  struct Claim {
    BlockRef block;
    uint32_t generation = 0;
  };
  using Turn = std::vector<Claim>;
  struct Conversation {
    BlockHash key;
    std::list<Turn> turns;
  };

  Conversation& open(const CacheRequestOptions& request);
  void claim(Turn& turn, std::span<const BlockRef> blocks);
  bool stands(const Claim& claim) { return cache_[claim.block].generation == claim.generation; }
  void endOldestTurn(Conversation& conversation, bool discard);

  BlockCache& cache_;
  size_t maxTurns_;
  size_t capacity_;
  std::list<Conversation> byRecency_;  // the quietest first
  std::unordered_map<BlockHash, std::list<Conversation>::iterator> byKey_;
};

}  // namespace reprise
