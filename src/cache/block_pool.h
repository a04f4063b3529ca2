#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>

#include "base/buffer.h"
#include "cache/retention.h"

namespace reprise {

struct PrefixNode;

inline constexpr int kNoBlock = -1;

// How likely a block is to be wanted again.
enum class Standing {
  kIncidental,  // passed on the way; only an edit at just that place would want it
  kOneOff,
  kNamed,   // the first turn of a conversation that has an id
  kProven,  // a later turn or a retry, or state that a request has started from
};

struct Rating {
  Standing standing = Standing::kOneOff;
  double worth = 1;  // the time that its bytes save, against an early page of full attention
  int priority = kDefaultPriority;
};

// A page or a recurrent slot. It is free, private (held, with no node), or published and perhaps held.
struct Block {
  PrefixNode* node = nullptr;
  int holds = 0;
  int claims = 0;         // by conversations' turns, which do not pin it
  bool orphaned = false;  // its last turn has gone, and so will it once nothing holds it
  uint32_t generation = 0;

  int priority = kLowPriority;
  int order = 0;  // among equal scores, the lowest goes first
  double score = std::numeric_limits<double>::lowest();
  double shieldedUntil = 0;
  int heapPlace = -1;
};

// One pool's free blocks, and the order in which its cached ones are evicted: by priority, then by score. A score is
// the clock at the last use, plus a term for the block's standing and one for its worth. The clock counts published
// blocks, so a score says how much other traffic the block outlasts. Nothing here allocates after construction.
class BlockPool {
 public:
  // See CacheLayout::Group::keep.
  BlockPool(int capacity, int keep);

  int capacity() const { return capacity_; }
  int keep() const { return keep_; }
  int warmCount() const { return warmCount_; }
  int freeCount() const { return capacity_ - touched_ + warmCount_; }
  // Whether a block can be had without evicting or outgrowing the soft size.
  bool hasRoom() const { return warmCount_ > 0 || touched_ < keep_; }
  int heldCount() const { return heldCount_; }
  int available() const { return capacity_ - heldCount_; }
  // Every block that has ever been taken, by id.
  std::span<const Block> touched() const { return {blocks_.as<Block>(), static_cast<size_t>(touched_)}; }
  Block& operator[](int id) { return blocks_.as<Block>()[id]; }
  const Block& operator[](int id) const { return blocks_.as<Block>()[id]; }

  // A free block, held once. A block takes memory from its first use on, so warm ones go before untouched ones.
  int takeFree();
  void free(int id);

  void hold(int id);
  // True if that was the last hold. The caller then frees the block, or offers it.
  bool unhold(int id);

  // Makes a block a candidate for eviction until it is held or freed.
  void offer(int id);
  std::optional<int> victim() const;
  // Whether a block that is only nice to have can be had, if need be in the victim's place.
  bool hasSpareFor(Standing standing) const;

  void tick() { ++clock_; }
  bool isProven(int id) const;
  // Comes before rating that many blocks as proven which were not. It ages the others so fast that they lose their
  // shield once half a pool of newer blocks has one. So dead conversations give way to live ones, but not to one-offs.
  void makeRoomForProven(int blocks);
  // Counts as a use. It never lowers a score or a priority.
  void rate(int id, const Rating& rating);

 private:
  double lifeOf(Standing standing) const;
  bool goesBefore(int a, int b) const;
  void withdraw(int id);
  void settle(int id, int place);

  int capacity_;
  int keep_;
  Buffer blocks_;
  Buffer warm_;
  Buffer heap_;
  int touched_ = 0;
  int warmCount_ = 0;
  int heapSize_ = 0;
  int heldCount_ = 0;
  double clock_ = 0;
};

}  // namespace reprise
