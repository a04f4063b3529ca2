#include "cache/conversations.h"

#include <algorithm>

namespace reprise {

Conversations::Conversations(BlockCache& cache, int maxTurns, size_t capacity)
    : cache_(cache), maxTurns_(maxTurns), capacity_(capacity) {}

void Conversations::completeTurn(const CacheRequestOptions& request, std::span<const BlockRef> blocks) {
  Conversation& conversation = open(request);
  claim(conversation.turns.emplace_back(), blocks);
  while (conversation.turns.size() > maxTurns_) endOldestTurn(conversation, true);
  // A high limit would otherwise let claims on evicted blocks pile up.
  for (Turn& turn : conversation.turns) {
    if (std::erase_if(turn, [&](const Claim& claim) { return !stands(claim); }) > 0) turn.shrink_to_fit();
  }
}

void Conversations::addToLastTurn(const CacheRequestOptions& request, std::span<const BlockRef> blocks) {
  std::list<Turn>& turns = open(request).turns;
  claim(turns.empty() ? turns.emplace_back() : turns.back(), blocks);
}

Conversations::Conversation& Conversations::open(const CacheRequestOptions& request) {
  // With the root in the key, one salt's id cannot end another's turns.
  const BlockHash key = rootHash(toHex(request.root), request.conversationId);
  if (const auto found = byKey_.find(key); found != byKey_.end()) {
    byRecency_.splice(byRecency_.end(), byRecency_, found->second);
    return byRecency_.back();
  }
  if (byKey_.size() == capacity_) {
    Conversation& quietest = byRecency_.front();
    while (!quietest.turns.empty()) endOldestTurn(quietest, false);
    byKey_.erase(quietest.key);
    byRecency_.pop_front();
  }
  byKey_[key] = byRecency_.insert(byRecency_.end(), {.key = key});
  return byRecency_.back();
}

void Conversations::claim(Turn& turn, std::span<const BlockRef> blocks) {
  for (const BlockRef ref : blocks) {
    Block& block = cache_[ref];
    ++block.claims;
    block.orphaned = false;
    turn.push_back({ref, block.generation});
  }
}

void Conversations::endOldestTurn(Conversation& conversation, bool discard) {
  for (const Claim& claim : conversation.turns.front()) {
    Block& block = cache_[claim.block];
    if (!stands(claim) || --block.claims > 0 || !discard) continue;
    block.orphaned = true;
    if (block.holds == 0) cache_.discard(claim.block, Loss::kNotKept);
  }
  conversation.turns.pop_front();
}

}  // namespace reprise
