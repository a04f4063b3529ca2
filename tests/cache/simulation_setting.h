#pragma once

#include <cstdint>
#include <iterator>
#include <random>
#include <vector>

#include "cache/naive_state.h"

namespace reprise::testing {

inline constexpr int kContext = 72;

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}
  int between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  bool oneIn(int count) { return between(1, count) == 1; }
  template <class Items>
  auto& anyOf(Items& items) {
    return *std::next(items.begin(), between(0, static_cast<int>(items.size()) - 1));
  }

 private:
  std::mt19937_64 random_;
};

struct Setting {
  CacheLayout layout;
  BlockReuseConfig config;
  bool roomy = false;
  uint64_t diskBytes = 0;
};

inline CacheLayout drawLayout(int kind, bool roomy, Dice& dice) {
  CacheLayout layout{.pageSize = dice.oneIn(4) ? 8 : 4, .context = kContext, .maxRun = dice.between(3, 32)};
  const WindowGroup window{dice.between(2, 20), dice.between(0, 2)};
  const WindowGroup wider{window.window + dice.between(1, 9), 0};
  // The last three have recurrent layers.
  const std::vector<std::vector<WindowGroup>> kinds = {
      {WindowGroup{}}, {WindowGroup{}, window}, {window}, {window, wider},
      {WindowGroup{}}, {WindowGroup{}, window}, {}};
  const auto softSize = [&] { return !roomy && dice.oneIn(4) ? dice.between(1, 20) : 0; };
  for (const WindowGroup& group : kinds[kind]) {
    const int peak = peakPages(group, kContext, layout.maxRun, layout.pageSize);
    layout.groups.push_back({group, roomy ? 400 : peak + dice.between(0, 2) * dice.between(0, peak),
                             layout.pageSize * sizeof(Stamp), softSize()});
  }
  if (kind >= 4) layout.slots = roomy ? 300 : dice.between(1, 12);
  layout.slotBytes = sizeof(Stamp);
  layout.maxGuesses = dice.between(0, 6);
  layout.guessSlots = std::min(layout.slots, dice.between(0, 4));
  if (dice.oneIn(2)) {
    const int peak = kContext / layout.pageSize;
    layout.draft = {roomy ? 400 : peak + dice.between(0, 2) * dice.between(0, peak), layout.pageSize * sizeof(Stamp),
                    softSize(), sizeof(Stamp)};
  }
  return layout;
}

// Any 63 seeds in a row cover each layout with each policy, with and without a disk.
inline Setting drawSetting(int seed, Dice& dice) {
  Setting setting{.roomy = dice.oneIn(4)};
  setting.layout = drawLayout(seed % 7, setting.roomy, dice);
  if (seed / 21 % 3 == 2) setting.diskBytes = dice.oneIn(2) ? 200 << 10 : 64 << 20;
  BlockReuseConfig& config = setting.config;
  config = {.enableReuse = !dice.oneIn(30),
            .partialReuse = !dice.oneIn(4),
            .policy = static_cast<BlockReusePolicy>(seed / 7 % 3),
            .maxNumTurns = dice.between(1, 3),
            .swaScratch = dice.oneIn(3),
            .snapshots = dice.oneIn(3) ? SnapshotMode::kManual : SnapshotMode::kAuto,
            .snapshotInterval = dice.oneIn(3) ? dice.between(1, 20) : 0};
  if (dice.oneIn(4)) config.snapshotFromStart = {dice.between(1, 30)};
  if (dice.oneIn(4)) config.snapshotFromEnd = {0, dice.between(1, 9)};
  config.enableBranchSnapshot = config.enableReuse && dice.oneIn(2);
  if (config.enableReuse && config.policy == BlockReusePolicy::kAllReusable) {
    config.swaEndpointRewindTokens = dice.oneIn(2) ? dice.between(1, 12) : 0;
  }
  return setting;
}

}  // namespace reprise::testing
