#pragma once

#include <optional>
#include <vector>

#include "cache/block_index.h"
#include "reprise/block_reuse_config.h"

namespace reprise {

// The pages [begin, end) of a page table.
struct PageRange {
  int begin = 0;
  int end = 0;

  bool contains(int page) const { return begin <= page && page < end; }
};

// The pages that no token from position `length` on sees. The range starts after the sinks, even when it is empty.
PageRange stalePages(const WindowGroup& group, int length, int pageSize);

// The pages that the chunk of tokens [begin, end) both starts and leaves stale, even after a rewind by `rewindTokens`.
PageRange scratchPages(const WindowGroup& group, int begin, int end, int pageSize, int rewindTokens = 0);

// Eviction takes the lowest first.
inline constexpr int kLowPriority = 0;
inline constexpr int kDefaultPriority = 35;
inline constexpr int kEndpointPriority = 70;

int pagePriority(const BlockReuseConfig& config, const WindowGroup& group, int page, int promptLength, int pageSize);

// The policy that one request runs under.
BlockReusePolicy effectivePolicy(const BlockReuseConfig& config, bool hasConversationId);

// What is known of a prompt once it is planned, in tokens.
struct PromptMarks {
  int length = 0;
  int matched = 0;         // before the match was cut back
  int reused = 0;          // where computing starts
  int systemEnd = 0;       // of the system prompt and tools; 0 if unknown
  int lastMessageEnd = 0;  // before the generation prompt; 0 if unknown
};

// Where the prompt leaves the cached prefix, if the config keeps state there and it is worth keeping.
std::optional<int> forkPoint(const BlockReuseConfig& config, const PromptMarks& prompt, int pageSize);

// The lengths in (reused, length] at which the window is committed whatever the policy, in ascending order: the fork
// and the automatic points. The end of the answer, which is one too, is known only later.
std::vector<int> windowPoints(const BlockReuseConfig& config, const PromptMarks& prompt, int pageSize);

// Likewise for snapshots of recurrent state: the window's points, and those that the config lists. Where it lists none
// that applies, the prompt's end is one.
std::vector<int> snapshotPoints(const BlockReuseConfig& config, const PromptMarks& prompt, int pageSize);

}  // namespace reprise
