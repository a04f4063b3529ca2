#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "cache/block_hash.h"
#include "engine/memory_plan.h"
#include "engine/speculation/drafter.h"
#include "program/backend.h"
#include "reprise/block_reuse_config.h"

namespace reprise {

class DiskStore;

// A draft model or head, bound for MemoryPlan::draft.
struct BoundDraft {
  std::unique_ptr<Executable> executable;
  const Program& program;
  BlockHash digest;  // of all that its state depends on, beside the target and the tokens
  int targetVocabulary = 0;
  std::vector<int32_t> targetTokens;  // the target's token for each of its logits; empty where the ids are the same
};

// Guesses that the text goes on as it did the last time that its latest tokens came.
std::unique_ptr<Drafter> makeNgramDrafter();

// Asks a smaller model, which has a cache of its own. `disk` may be null, and must outlive the drafter.
std::unique_ptr<Drafter> makeModelDrafter(BoundDraft model, const StatePlan& plan, const BlockReuseConfig& reuse,
                                          DiskStore* disk);

// Asks a DraftHead, such as EAGLE-3 or MTP, whose pages lie in the target's cache.
std::unique_ptr<Drafter> makeHeadDrafter(BoundDraft head, const StatePlan& plan);

}  // namespace reprise
