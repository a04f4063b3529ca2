#include "engine/memory_plan.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/numbers.h"
#include "base/system.h"
#include "engine/pool_sizes.h"

namespace reprise {

uint64_t StatePlan::poolBytes() const {
  uint64_t bytes = 0;
  for (int pool = 0; pool < poolCount(); ++pool) bytes += bytesOf(pool, blocks(pool));
  return bytes;
}

KvType kvTypeOf(KvPrecision precision) {
  if (precision == KvPrecision::kF32) return KvType::kF32;
  return precision == KvPrecision::kQ8 ? KvType::kQ8 : KvType::kF16;
}

CacheLayout cacheLayoutOf(const Program& program, const StatePlan& plan) {
  const StepLimits& limits = plan.limits;
  CacheLayout layout{.pageSize = limits.pageSize, .context = limits.context, .maxRun = plan.prefillChunk};
  for (size_t group = 0; group < program.pageGroups.size(); ++group) {
    layout.groups.push_back({.window = windowGroupOf(program.pageGroups[group], limits.pageSize),
                             .pages = limits.pages[group],
                             .pageBytes = plan.pools[group].blockBytes,
                             .keep = plan.pools[group].keep});
  }
  if (!program.recurrent.empty()) {
    layout.slots = limits.slots;
    layout.slotBytes = plan.pools.back().blockBytes;
    layout.guessSlots = plan.guesses.slots;
  }
  layout.maxGuesses = plan.guesses.most;
  return layout;
}

CacheLayout::Draft draftLayoutOf(const Program& head, const StatePlan& plan) {
  return {.pages = plan.blocks(0),
          .pageBytes = plan.pools[0].blockBytes,
          .keep = plan.pools[0].keep,
          .hiddenRowBytes = head.inputWidths.front() * sizeof(float)};
}

void requireFit(const MemoryPlan& plan) {
  if (plan.fits()) return;
  if (plan.device > 0) {
    fail(ErrorKind::kCapacity,
         "the model needs {} on the GPU, which has {} free and keeps a tenth of that spare. Choose narrower --weights, "
         "a shorter --context or --device cpu.",
         formatBytes(plan.total() - plan.process - plan.diskQueue), formatBytes(plan.device));
  }
  constexpr uint64_t kMiB = uint64_t{1} << 20;
  // The process's own size differs a little from run to run, and the advice must work on the next one.
  const uint64_t enough = ceilDiv(plan.total(), kMiB) + 2;
  const StepLimits& limits = plan.limits;
  const int64_t tokens =
      std::max<int64_t>(limits.context, limits.pages.empty() ? 0 : int64_t{limits.pages[0]} * limits.pageSize);
  const std::string encoders = plan.encoders.total() == 0
                                   ? ""
                                   : fmt::format(
                                         " Encoders take {} of it: lower --image-max-tokens, or do without them by "
                                         "--mmproj none and no --transcriber.",
                                         formatBytes(plan.encoders.total()));
  fail(ErrorKind::kCapacity,
       "the model needs {} of memory, but the limit is {}: {} of weights, {} of work space, {} for the state of {} "
       "tokens and {} for the process. Raise --memory to {}M, or choose narrower --weights or a shorter --context.{}",
       formatBytes(plan.total()), formatBytes(plan.limit), formatBytes(plan.weights), formatBytes(plan.work),
       formatBytes(plan.cache()), withCommas(tokens), formatBytes(plan.process), enough, encoders);
}

MemoryState currentMemory() {
  trimHeap();
  return {residentBytes(), availableMemory()};
}

}  // namespace reprise
