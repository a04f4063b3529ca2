#pragma once

#include <cstdint>

#include "program/backend.h"
#include "reprise/config.h"

namespace reprise {

struct Model;

// Generating needs the logits of a sequence's last token; scoring a text needs those of every token.
enum class Outputs { kLastToken, kEveryToken };

// The memory of the process and the machine before any weight is loaded.
struct MemoryState {
  uint64_t resident = 0;
  uint64_t available = 0;
};

// The sizes to run with, and the most memory that the process then takes.
struct MemoryPlan {
  StepLimits limits;
  int prefillChunk = 0;

  uint64_t process = 0;  // the program, the tokenizer, the sampler and the requests
  uint64_t weights = 0;
  uint64_t work = 0;
  uint64_t perPage = 0;  // taken only once the page is used
  uint64_t limit = 0;

  uint64_t cache() const { return perPage * limits.pages; }
  uint64_t total() const { return process + weights + work + cache(); }
  bool fits() const { return total() <= limit; }
};

// Keeps the sizes that `config` gives, and derives the others. Where nothing fits, this is the smallest plan. It reads
// no weights. Sizes that are out of range, or contradict each other, throw.
MemoryPlan planMemory(const Model& model, const Backend& backend, const RuntimeConfig& config, Outputs outputs,
                      const MemoryState& memory);

// Throws the sum that the plan needs, unless it fits.
void requireFit(const MemoryPlan& plan);

}  // namespace reprise
