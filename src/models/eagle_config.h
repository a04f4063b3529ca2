#pragma once

#include <cstdint>
#include <vector>

#include "models/config.h"

namespace reprise {

// An EAGLE-3 head's checked settings, the same from each published layout.
struct EagleConfig {
  Config decoder;         // of its layers. The vocabulary is the target's
  std::vector<int> taps;  // the target's layers whose inputs it reads, ascending
  std::vector<int32_t> targetTokens;
  bool normBeforeFc = false;        // one norm of all taps together
  bool normOfEachTap = false;       // or one of each
  bool normBeforeResidual = false;  // the residual stream starts from the normalised hidden row
  bool normOutput = false;          // the next step reads the normalised output
};

EagleConfig readEagleConfig(const Checkpoint& head, const Config& target);

}  // namespace reprise
