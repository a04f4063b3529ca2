#pragma once

#include <cstddef>
#include <span>

#include "program/step.h"

namespace reprise {

// What the scheduler knows of a sequence, in tokens.
struct Demand {
  int length = 0;     // the prompt, and what has been generated
  int computed = 0;   // of those, the ones whose state is in its pages
  int maxLength = 0;  // at which it ends; the pool alone must hold this many
};

// Decides one step, first come, first served. `queue` is in order of arrival. Returns n, and writes to `grants` the
// tokens that each of the first n sequences computes. The others wait, and give up any pages that they hold.
//
// The oldest sequence always runs and is never pre-empted, so every sequence ends however small the pool is. Prompts
// also finish in order, so the decodes stand first and no prefill can crowd them out.
size_t schedule(std::span<const Demand> queue, const StepLimits& limits, int prefillChunk, std::span<int> grants);

}  // namespace reprise
