#include "engine/pool_sizes.h"

#include <algorithm>

#include "base/numbers.h"

namespace reprise {
namespace {

// The ends of the system prompt, of the history, of the last message, of the prompt and of the answer.
constexpr int kSnapshotsOfATurn = 5;
// Sequences that always have a recurrent slot each. More must find theirs in spare memory.
constexpr int kLeastRunning = 4;

// An ordinary conversation is this long, and comes back to this many snapshots, or windows.
constexpr int64_t kConversationTokens = 4096;
constexpr int64_t kConversationSnapshots = 8;
constexpr int64_t kConversationWindows = 3;

}  // namespace

WindowGroup windowGroupOf(const Reach& reach, int pageSize) { return {reach.window, ceilDiv(reach.sinks, pageSize)}; }

int PoolSizer::perSequence(int pool) const {
  if (isSlotPool(pool)) return 1;
  return peakPages(windowGroupOf(program.pageGroups[pool], pageSize), context, prefillChunk, pageSize);
}

int PoolSizer::least(int pool) const {
  if (isSlotPool(pool)) return std::min(batch, kLeastRunning) + (reuse ? kSnapshotsOfATurn : 0);
  const int running = perSequence(pool);
  if (!reuse) return running;
  const int64_t kept = (kConversationWindows - 1) * ceilDiv<int64_t>(program.pageGroups[pool].window, pageSize);
  return static_cast<int>(std::max<int64_t>(running, std::min<int64_t>(running + kept, ceilDiv(context, pageSize))));
}

int64_t PoolSizer::share(int pool, int64_t tokens) const {
  if (isSlotPool(pool)) return tokens * kConversationSnapshots / kConversationTokens;
  const int window = program.pageGroups[pool].window;
  if (window == 0) return tokens / pageSize;
  const int64_t kept = std::clamp(kConversationWindows * window, kConversationTokens / 8, kConversationTokens);
  return tokens * kept / kConversationTokens / pageSize;
}

}  // namespace reprise
