#pragma once

#include <span>
#include <vector>

#include "cache/block_pool.h"
#include "cache/cache_layout.h"
#include "cache/cache_request.h"
#include "reprise/block_reuse_config.h"

namespace reprise {

// A length that later requests should be able to go on from, so its window is kept whatever the policy.
struct KeepPoint {
  int length = 0;
  bool snapshot = false;  // of recurrent state
  bool ofTurn = true;     // false where this request only started from it
  Standing standing = Standing::kOneOff;
};

// Which of one lease's state is worth keeping, and how much. It decides, and touches no block.
class KeepPlan {
 public:
  // `common` tokens of the request had been seen before, and computing starts at `reused`.
  KeepPlan(const CacheLayout& layout, const BlockReuseConfig& config, const CacheRequest& request, int common,
           int reused);

  BlockReusePolicy policy() const { return policy_; }
  // The request's own.
  Standing standing() const { return standing_; }
  // In ascending order. Those up to `reused` are earlier requests' work, which this one refreshes.
  std::span<const KeepPoint> points() const { return points_; }
  // Whether reuse is possible at some point in (begin, end].
  bool hasPointIn(int begin, int end) const;

  // Where a waiting request parts from this one, if the config keeps forks.
  void addFork(int length);
  // Where the lease ends.
  const KeepPoint& addEnd(int length, bool snapshot);

  // The full pages that a point needs in a window group, besides the sinks.
  PageRange windowAt(const KeepPoint& point, int group) const;
  // Whether some point needs a window group's page.
  bool keeps(int group, int page) const;

  // Of a page, apart from any point that needs it.
  Rating rate(int group, int page) const;
  // Of a block that a point needs.
  Rating rate(const KeepPoint& point, int pool, int page) const;

 private:
  const KeepPoint& add(const KeepPoint& point);
  bool automatic() const { return config_.snapshots == SnapshotMode::kAuto; }

  const CacheLayout& layout_;
  const BlockReuseConfig& config_;
  const CacheRequest& request_;
  BlockReusePolicy policy_;
  Standing standing_;
  bool replays_;  // a draft hit starts a page before the last full page that matches
  std::vector<KeepPoint> points_;
};

}  // namespace reprise
