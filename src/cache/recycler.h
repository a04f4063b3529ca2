#pragma once

#include <cstddef>
#include <memory_resource>
#include <utility>

#include "base/numbers.h"

namespace reprise {

// Pieces of one size from an arena that takes nothing back. Those that are returned here are handed out first.
class Recycler {
 public:
  Recycler(size_t bytes, std::pmr::memory_resource& arena) : bytes_(roundUp(bytes, alignof(Spare))), arena_(arena) {}

  void* take() {
    return spare_ != nullptr ? std::exchange(spare_, spare_->next) : arena_.allocate(bytes_, alignof(Spare));
  }
  void giveBack(void* piece) { spare_ = new (piece) Spare{spare_}; }

 private:
  struct Spare {
    Spare* next;
  };

  size_t bytes_;
  std::pmr::memory_resource& arena_;
  Spare* spare_ = nullptr;
};

}  // namespace reprise
