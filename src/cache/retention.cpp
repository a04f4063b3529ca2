#include "cache/retention.h"

#include <algorithm>
#include <cstdint>

#include "base/numbers.h"

namespace reprise {
namespace {

std::vector<int> stillToCome(std::vector<int> points, const PromptMarks& prompt) {
  std::erase_if(points, [&](int point) { return point <= prompt.reused || point > prompt.length; });
  std::ranges::sort(points);
  points.erase(std::unique(points.begin(), points.end()), points.end());
  return points;
}

std::vector<int> listedPoints(const BlockReuseConfig& config, int length) {
  std::vector<int> points = config.snapshotFromStart;
  for (const int distance : config.snapshotFromEnd) points.push_back(length - distance);
  if (config.snapshotInterval > 0 && config.policy != BlockReusePolicy::kPerConversation) {
    for (int i = 1; i <= length / config.snapshotInterval; ++i) points.push_back(i * config.snapshotInterval);
  }
  std::erase_if(points, [&](int point) { return point <= 0 || point > length; });
  return points;
}

}  // namespace

PageRange stalePages(const WindowGroup& group, int length, int pageSize) {
  const int end = group.window > 0 ? std::max(0, length + 1 - group.window) / pageSize : 0;
  return {group.sinkPages, std::max(group.sinkPages, end)};
}

PageRange scratchPages(const WindowGroup& group, int begin, int end, int pageSize, int rewindTokens) {
  const PageRange stale = stalePages(group, end - rewindTokens, pageSize);
  const int first = std::max(stale.begin, ceilDiv(begin, pageSize));
  return {first, std::max(first, stale.end)};
}

int pagePriority(const BlockReuseConfig& config, const WindowGroup& group, int page, int promptLength, int pageSize) {
  if (config.swaEndpointRewindTokens == 0 || group.window == 0) return kDefaultPriority;
  const int endpoint = promptLength - 1;
  const int64_t firstToken = int64_t{endpoint} - group.window - config.swaEndpointRewindTokens;
  const PageRange kept{static_cast<int>(std::max<int64_t>(0, firstToken) / pageSize), ceilDiv(endpoint, pageSize)};
  return page < group.sinkPages || kept.contains(page) ? kEndpointPriority : kLowPriority;
}

BlockReusePolicy effectivePolicy(const BlockReuseConfig& config, bool hasConversationId) {
  const bool lacksId = config.policy == BlockReusePolicy::kPerConversation && !hasConversationId;
  return lacksId ? BlockReusePolicy::kPerRequest : config.policy;
}

std::optional<int> forkPoint(const BlockReuseConfig& config, const PromptMarks& prompt, int pageSize) {
  const bool wanted = config.enableReuse && (config.enableBranchSnapshot || config.snapshots == SnapshotMode::kAuto);
  const int fork = prompt.matched / pageSize * pageSize;
  if (!wanted || fork <= prompt.reused || prompt.matched >= prompt.length - 1) return std::nullopt;
  return fork;
}

std::vector<int> windowPoints(const BlockReuseConfig& config, const PromptMarks& prompt, int pageSize) {
  std::vector<int> points;
  if (config.enableReuse && config.snapshots == SnapshotMode::kAuto) {
    points = {prompt.systemEnd, prompt.lastMessageEnd, prompt.length - 1};
  }
  if (const std::optional<int> fork = forkPoint(config, prompt, pageSize)) points.push_back(*fork);
  return stillToCome(std::move(points), prompt);
}

std::vector<int> snapshotPoints(const BlockReuseConfig& config, const PromptMarks& prompt, int pageSize) {
  if (!config.enableReuse) return {};
  std::vector<int> points = listedPoints(config, prompt.length);
  // A fork serves other prompts, and leaves this one's next turn nothing.
  if (points.empty()) points.push_back(prompt.length);
  for (const int point : windowPoints(config, prompt, pageSize)) points.push_back(point);
  return stillToCome(std::move(points), prompt);
}

}  // namespace reprise
