#pragma once

#include <cstddef>
#include <span>

#include "cache/cache_layout.h"
#include "program/backend.h"

namespace reprise {

// The cache's blocks, where they lie: in a model, and for the draft pool in its head.
class ExecutableStorage : public BlockStorage {
 public:
  explicit ExecutableStorage(Executable& model, Executable* head = nullptr, int draftPool = -1)
      : model_(model), head_(head), draftPool_(draftPool) {}

  void copy(int pool, int from, int to) override { owner(pool).copyState(ownPool(pool), from, to); }
  void read(int pool, int block, std::span<std::byte> bytes) override {
    owner(pool).readState(ownPool(pool), block, bytes);
  }
  void write(int pool, int block, std::span<const std::byte> bytes) override {
    owner(pool).writeState(ownPool(pool), block, bytes);
  }
  void touch(int pool, int block) { owner(pool).touchState(ownPool(pool), block); }

 private:
  Executable& owner(int pool) const { return pool == draftPool_ ? *head_ : model_; }
  int ownPool(int pool) const { return pool == draftPool_ ? 0 : pool; }

  Executable& model_;
  Executable* head_;
  int draftPool_;
};

}  // namespace reprise
