#pragma once

#include <cstdint>
#include <vector>

#include "program/program.h"

namespace reprise {

// Where each layer's state lies in a page or a slot, given the bytes that a back end wants for it.
struct StateLayout {
  template <class PageBytes, class SlotBytes>
  StateLayout(const Program& program, PageBytes pageBytes, SlotBytes slotBytes)
      : blockBytes(program.pageGroups.size() + (program.recurrent.empty() ? 0 : 1)) {
    for (const AttentionState& state : program.states) {
      pageOffsets.push_back(blockBytes[state.group]);
      blockBytes[state.group] += pageBytes(state);
    }
    for (const RecurrentState& state : program.recurrent) {
      slotOffsets.push_back(blockBytes.back());
      blockBytes.back() += slotBytes(state);
    }
  }

  uint64_t operator[](StateId id) const { return pageOffsets[static_cast<size_t>(id)]; }
  uint64_t operator[](RecurrentId id) const { return slotOffsets[static_cast<size_t>(id)]; }

  std::vector<uint64_t> blockBytes;  // as MemoryNeed::perBlock
  std::vector<uint64_t> pageOffsets;
  std::vector<uint64_t> slotOffsets;
};

}  // namespace reprise
