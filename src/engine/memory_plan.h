#pragma once

#include <cstdint>
#include <vector>

#include "cache/cache_layout.h"
#include "engine/speculation/draft_spec.h"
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

// After handing back freed memory, such as parsing a tokenizer leaves, which would count as the process's own.
MemoryState currentMemory();

// What the encoders of images and audio take. None of it depends on the plan's sizes.
struct EncoderMemory {
  uint64_t weights = 0;
  uint64_t work = 0;
  uint64_t process = 0;  // images and features, which lie in the host's memory

  uint64_t total() const { return weights + work + process; }
};

struct DraftSizes {
  int most = 0;        // guesses of one sequence in one step
  bool fixed = false;  // always that many, where there is room
  int slots = 0;       // of the recurrent ones, those that are there to rewind guesses
};

// The sizes that one Program runs with.
struct StatePlan {
  // A page group, or the recurrent slots. A block takes memory only once it is used.
  struct Pool {
    uint64_t blockBytes = 0;
    uint64_t tableBytes = 0;  // the cache's own, for each block
    int perSequence = 0;      // the blocks that a full context needs
    int keep = 0;             // above 0, the cache evicts rather than use more blocks than this
  };

  StepLimits limits;
  int prefillChunk = 0;
  std::vector<Pool> pools;
  DraftSizes guesses;

  int poolCount() const { return static_cast<int>(pools.size()); }
  int& blocks(int pool) { return pool < std::ssize(limits.pages) ? limits.pages[pool] : limits.slots; }
  int blocks(int pool) const { return limits.blocksOf(pool); }
  uint64_t bytesOf(int pool, int64_t count) const { return (pools[pool].blockBytes + pools[pool].tableBytes) * count; }
  uint64_t poolBytes() const;
};

// The model's sizes, and the most memory that the process then takes. The sums count the drafter and the encoders too.
struct MemoryPlan : StatePlan {
  StatePlan draft;  // of a draft model or head

  uint64_t process = 0;  // the program, the tokenizer, the sampler and the requests
  uint64_t weights = 0;
  uint64_t work = 0;
  uint64_t diskQueue = 0;  // state on its way to the disk
  uint64_t device = 0;     // the free memory of a GPU, where that sets the limit
  uint64_t limit = 0;
  EncoderMemory encoders;

  uint64_t cache() const { return diskQueue + poolBytes() + draft.poolBytes(); }
  uint64_t total() const { return process + weights + work + cache(); }
  bool fits() const { return total() <= limit; }
};

// Keeps the sizes that `config` gives, and derives the others. Where nothing fits, this is the smallest plan. It reads
// no weights. Sizes that are out of range, or contradict each other, throw.
MemoryPlan planMemory(const Model& model, const Backend& backend, const RuntimeConfig& config, Outputs outputs,
                      const MemoryState& memory, const DraftSpec& draft = {}, const EncoderMemory& encoders = {});

KvType kvTypeOf(KvPrecision precision);

CacheLayout cacheLayoutOf(const Program& program, const StatePlan& plan);
// But for the digest.
CacheLayout::Draft draftLayoutOf(const Program& head, const StatePlan& plan);

// Throws the sum that the plan needs, unless it fits.
void requireFit(const MemoryPlan& plan);

}  // namespace reprise
