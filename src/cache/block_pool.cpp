#include "cache/block_pool.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <tuple>
#include <utility>

namespace reprise {
namespace {

// By Standing: how many pools' worth of one-off blocks a block outlasts.
constexpr std::array<double, 4> kLives{-4, 0, 4, 64};
// And how many more each time its worth doubles.
constexpr double kLifePerDoubling = 0.5;

double livesOf(Standing standing) { return kLives[static_cast<size_t>(standing)]; }

}  // namespace

BlockPool::BlockPool(int capacity, int keep)
    : capacity_(capacity),
      keep_(keep > 0 ? std::min(keep, capacity) : capacity),
      blocks_(capacity * sizeof(Block)),
      warm_(capacity * sizeof(int)),
      heap_(capacity * sizeof(int)) {}

int BlockPool::takeFree() {
  if (warmCount_ == 0) std::construct_at(&(*this)[touched_++]);
  const int id = warmCount_ > 0 ? warm_.as<int>()[--warmCount_] : touched_ - 1;
  hold(id);
  return id;
}

void BlockPool::free(int id) {
  withdraw(id);
  (*this)[id] = {.generation = (*this)[id].generation + 1};
  warm_.as<int>()[warmCount_++] = id;
}

void BlockPool::hold(int id) {
  if ((*this)[id].holds++ > 0) return;
  ++heldCount_;
  withdraw(id);
}

bool BlockPool::unhold(int id) {
  if (--(*this)[id].holds > 0) return false;
  --heldCount_;
  return true;
}

void BlockPool::offer(int id) {
  if ((*this)[id].heapPlace < 0) settle(id, heapSize_++);
}

std::optional<int> BlockPool::victim() const { return heapSize_ > 0 ? std::optional(*heap_.as<int>()) : std::nullopt; }

bool BlockPool::hasSpareFor(Standing standing) const {
  if (hasRoom()) return true;
  const std::optional<int> id = victim();
  if (!id) return freeCount() > 0 && standing != Standing::kIncidental;
  const Block& block = (*this)[*id];
  return (standing == Standing::kIncidental ? block.score : block.shieldedUntil) <= clock_ + lifeOf(standing);
}

bool BlockPool::isProven(int id) const { return (*this)[id].shieldedUntil > clock_ + lifeOf(Standing::kNamed); }

void BlockPool::makeRoomForProven(int blocks) { clock_ += 2 * livesOf(Standing::kProven) * blocks; }

void BlockPool::rate(int id, const Rating& rating) {
  Block& block = (*this)[id];
  const double until = clock_ + lifeOf(rating.standing);
  block.shieldedUntil = std::max(block.shieldedUntil, until);
  block.score = std::max(block.score, until + kLifePerDoubling * keep_ * std::log2(rating.worth));
  block.priority = std::max(block.priority, rating.priority);
  if (block.heapPlace >= 0) settle(id, block.heapPlace);
}

double BlockPool::lifeOf(Standing standing) const { return livesOf(standing) * keep_; }

bool BlockPool::goesBefore(int a, int b) const {
  const auto key = [](const Block& block) { return std::tie(block.priority, block.score, block.order); };
  return key((*this)[a]) < key((*this)[b]);
}

void BlockPool::withdraw(int id) {
  const int place = std::exchange((*this)[id].heapPlace, -1);
  if (place >= 0 && place < --heapSize_) settle(heap_.as<int>()[heapSize_], place);
}

// Fills the hole at `place`, moving it up or down until `id` belongs there.
void BlockPool::settle(int id, int place) {
  int* heap = heap_.as<int>();
  const auto fillWith = [&](int block) {
    heap[place] = block;
    return std::exchange((*this)[block].heapPlace, place);
  };
  while (place > 0 && goesBefore(id, heap[(place - 1) / 2])) place = fillWith(heap[(place - 1) / 2]);
  for (int child = 0; (child = 2 * place + 1) < heapSize_;) {
    if (child + 1 < heapSize_ && goesBefore(heap[child + 1], heap[child])) ++child;
    if (!goesBefore(heap[child], id)) break;
    place = fillWith(heap[child]);
  }
  fillWith(id);
}

}  // namespace reprise
