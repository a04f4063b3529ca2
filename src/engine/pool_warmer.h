#pragma once

#include <cstdint>
#include <vector>

#include "cache/context_cache_manager.h"
#include "engine/executable_storage.h"

namespace reprise {

// A cache that keeps old state gives each new request memory that was never used, and the system must first map and
// clear that. This has it done while the engine is idle, for about as much as the last requests took.
class PoolWarmer {
 public:
  PoolWarmer(const ContextCacheManager& cache, const CacheLayout& layout, ExecutableStorage& storage);

  // `tokens` have been computed since the engine was last idle.
  void expect(int64_t tokens);
  bool done() const;
  // Touches one block, unless it is done.
  void touchNext();

 private:
  struct Range {
    int next = 0;
    int end = 0;
  };

  const ContextCacheManager& cache_;
  const CacheLayout& layout_;
  ExecutableStorage& storage_;
  std::vector<Range> pools_;  // the blocks still to touch
};

}  // namespace reprise
