#pragma once

#include <memory>

#include "engine/speculation/acceptance.h"

namespace reprise {

// What a drafter keeps of one sequence.
class DraftState {
 public:
  virtual ~DraftState() = default;

  // The sequence is pre-empted, or has ended without a fault.
  virtual void pause() {}
};

// A sequence's side of speculation.
struct Draft {
  std::unique_ptr<DraftState> state;  // null where it does not speculate
  Acceptance acceptance{/*memory=*/16};
};

}  // namespace reprise
