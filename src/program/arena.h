#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "program/program.h"
#include "program/step.h"

namespace reprise {

// Where each activation lives in one block of floats. Values whose lives do not overlap share room.
struct ArenaPlan {
  // Rows start on a cache line, so that no vector straddles two and no two threads write one.
  static constexpr int kRowAlignment = 16;

  struct Slot {
    size_t offset = 0;
    int stride = 0;
  };
  std::vector<Slot> slots;
  size_t floats = 0;

  const Slot& operator[](ValueId id) const { return slots[static_cast<size_t>(id)]; }
};

// `phaseOfOp` ascends. Ops of one phase may overlap in time, so none of their values share room.
ArenaPlan planArena(const Program& program, const StepLimits& limits, std::span<const int> phaseOfOp);

}  // namespace reprise
