#pragma once

#include <cstdint>
#include <vector>

#include "cache/cache_layout.h"
#include "program/program.h"

namespace reprise {

WindowGroup windowGroupOf(const Reach& reach, int pageSize);

// How the memory for state is shared out among a program's pools: its page groups, and then its recurrent slots.
struct PoolSizer {
  const Program& program;
  int pageSize = 0;
  int context = 0;
  int prefillChunk = 0;
  int batch = 0;
  bool reuse = false;

  bool isSlotPool(int pool) const { return pool == program.recurrentPool(); }

  // The blocks that one sequence holds at most.
  int perSequence(int pool) const;

  // Those, and what it takes for the next turn to hit.
  int least(int pool) const;

  // The blocks that are worth having beside `tokens` of ordinary conversations in a pool of full attention.
  int64_t share(int pool, int64_t tokens) const;
};

}  // namespace reprise
