#pragma once

#include <map>
#include <vector>

#include "backends/cpu/panels.h"
#include "base/buffer.h"
#include "program/program.h"

namespace reprise::cpu {

// What the adapters add to one linear op. Each list has an entry for each adapter, which is empty where it adds
// nothing.
struct LinearUpdates {
  std::vector<PackedMatrix>
      downs;  // those of all the op's matrices, stacked, so that one product gives the reduced row
  std::map<WeightId, std::vector<UpMatrix>> ups;
};

// All of a Program's adapters, in one block. Beside quantised weights they are held at 8 bits, since a step reads each
// of its rows' adapters once, and at full width a few of them would rival the model.
class PackedAdapters {
 public:
  explicit PackedAdapters(const Program& program);

  static size_t bytes(const Program& program);
  // The channels of the widest reduced row.
  static int reducedWidth(const Program& program);

  const LinearUpdates& ofOp(size_t index) const { return updates_[index]; }

 private:
  Buffer packed_;
  std::vector<LinearUpdates> updates_;
};

}  // namespace reprise::cpu
