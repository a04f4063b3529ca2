#include "cache/keep_plan.h"

#include <algorithm>

#include "base/numbers.h"
#include "cache/prefix_match.h"
#include "cache/retention.h"

namespace reprise {
namespace {

// At about this position, attention doubles the time that a token takes.
constexpr double kAttentionDoublesAt = 4096;
constexpr int kShortestInterval = 64;
constexpr int kLongestInterval = 1024;

Standing standingOf(const CacheRequest& request) {
  if (request.history().followsUp) return Standing::kProven;
  return request.options().conversationId.empty() ? Standing::kOneOff : Standing::kNamed;
}

// Prompts also part in the middle of a message, as with a second question on one document. Snapshots for that are taken
// as often as they cost no more than half the bytes of the pages between them.
int incidentalInterval(const CacheLayout& layout) {
  size_t pageBytes = 0;
  for (const CacheLayout::Group& group : layout.groups) pageBytes += group.pageBytes;
  int interval = std::max(kShortestInterval, layout.pageSize);
  while (interval < kLongestInterval && 2 * layout.slotBytes > interval / layout.pageSize * pageBytes) interval *= 2;
  return interval;
}

}  // namespace

KeepPlan::KeepPlan(const CacheLayout& layout, const BlockReuseConfig& config, const CacheRequest& request, int common,
                   int reused)
    : layout_(layout),
      config_(config),
      request_(request),
      policy_(effectivePolicy(config, !request.options().conversationId.empty())),
      standing_(standingOf(request)),
      replays_(usesDraft(layout, request) && !layout.recurrent()) {
  if (!usesCache(config, request)) return;
  const CacheRequestOptions& options = request.options();
  const int length = request.promptLength();
  add({.length = length, .standing = standing_});
  if (!layout.plain()) {
    const auto addPoint = [&](int point) {
      // Text that an earlier request shared has shown its worth.
      add({point, layout.recurrent(), true, reused < point && point <= common ? Standing::kProven : standing_});
    };
    const PromptMarks all{.length = length, .systemEnd = options.systemEnd, .lastMessageEnd = options.lastMessageEnd};
    const auto listed = layout.recurrent() ? snapshotPoints : windowPoints;
    std::ranges::for_each(listed(config, all, layout.pageSize), addPoint);
    const PromptMarks planned{.length = length, .matched = common, .reused = reused};
    if (const auto fork = forkPoint(config, planned, layout.pageSize); fork && !replays_) addPoint(*fork);
    for (const int point : options.otherPoints) {
      if (automatic() && point > 0 && point < length) addPoint(point);
    }
    const bool resumes = request.history().admitted;
    if (reused > 0) add({reused, layout.recurrent(), false, resumes ? standing_ : Standing::kProven});
  }
  if (layout.recurrent() && automatic() && policy_ == BlockReusePolicy::kAllReusable) {
    const int interval = incidentalInterval(layout);
    for (int point = roundUp(reused + 1, interval); point < length; point += interval) {
      add({point, true, false, Standing::kIncidental});
    }
  }
  points_.reserve(points_.size() + 1);
}

const KeepPoint& KeepPlan::add(const KeepPoint& point) {
  const auto place = std::ranges::lower_bound(points_, point.length, {}, &KeepPoint::length);
  if (place == points_.end() || place->length != point.length) return *points_.insert(place, point);
  place->snapshot |= point.snapshot;
  place->ofTurn |= point.ofTurn;
  place->standing = std::max(place->standing, point.standing);
  return *place;
}

bool KeepPlan::hasPointIn(int begin, int end) const {
  return std::ranges::any_of(points_, [&](const KeepPoint& point) {
    return begin < point.length && point.length <= end && point.snapshot == layout_.recurrent();
  });
}

void KeepPlan::addFork(int length) {
  if (!automatic() && !config_.enableBranchSnapshot) return;
  add({length, layout_.recurrent(), true, Standing::kProven});
  points_.reserve(points_.size() + 1);
}

const KeepPoint& KeepPlan::addEnd(int length, bool snapshot) { return add({length, snapshot, true, standing_}); }

PageRange KeepPlan::windowAt(const KeepPoint& point, int group) const {
  const int pageSize = layout_.pageSize;
  // A vanilla match may end at the page boundary before the point, or copy from the full page that the point lies in.
  const bool vanilla = !layout_.recurrent();
  const int boundary = point.length / pageSize * pageSize;
  int earliest = vanilla && automatic() ? boundary : point.length;
  if (replays_) earliest = boundary - pageSize;
  const int latest = vanilla ? std::min(roundUp(point.length, pageSize), request_.promptLength()) : 0;
  return {stalePages(layout_.groups[group].window, earliest, pageSize).end, std::max(point.length, latest) / pageSize};
}

bool KeepPlan::keeps(int group, int page) const {
  const WindowGroup& window = layout_.groups[group].window;
  // A replay at the answer's end needs pages that have gone stale by the time that end is known.
  if (replays_ && page >= stalePages(window, request_.promptLength(), layout_.pageSize).end) return true;
  return page < window.sinkPages ||
         std::ranges::any_of(points_, [&](const KeepPoint& point) { return windowAt(point, group).contains(page); });
}

Rating KeepPlan::rate(int group, int page) const {
  if (group == layout_.draftPool()) return {standing_};
  if (layout_.isGlobal(group)) return {standing_, 1 + page * layout_.pageSize / kAttentionDoublesAt};
  Rating rating{.standing = automatic() ? Standing::kIncidental : Standing::kOneOff};
  if (!request_.options().warmUp) {
    const WindowGroup& window = layout_.groups[group].window;
    rating.priority = pagePriority(config_, window, page, request_.promptLength(), layout_.pageSize);
  }
  return rating;
}

Rating KeepPlan::rate(const KeepPoint& point, int pool, int page) const {
  if (pool == layout_.slotPool()) {
    // Without it, a request would go on from the snapshot before.
    int before = 0;
    for (const KeepPoint& other : points_) {
      if (other.length < point.length && other.snapshot && other.standing != Standing::kIncidental)
        before = other.length;
    }
    const bool incidental = point.standing == Standing::kIncidental;
    return {point.standing, incidental ? 1 : 1 + static_cast<double>(point.length - before) / layout_.pageSize};
  }
  Rating rating = rate(pool, page);
  rating.standing = point.standing;
  if (layout_.isGlobal(pool) || pool == layout_.draftPool()) return rating;
  // One window's bytes save the whole prefix.
  rating.worth = 1 + static_cast<double>(point.length) / layout_.groups[pool].window.window;
  if (automatic()) rating.priority = std::max(rating.priority, kDefaultPriority);
  return rating;
}

}  // namespace reprise
