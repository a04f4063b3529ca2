#pragma once

#include <algorithm>
#include <array>

namespace reprise {

// How often guesses have lately come true, for each level of a drafter's confidence.
class Acceptance {
 public:
  static constexpr int kLevels = 8;
  static int levelOf(float confidence) { return std::clamp(static_cast<int>(confidence * kLevels), 0, kLevels - 1); }

  // `memory` is roughly how many outcomes of a level count.
  explicit Acceptance(double memory) : decay_(1 - 1 / memory) {}

  void record(int level, bool accepted) {
    hits_[level] = hits_[level] * decay_ + (accepted ? 1 : 0);
    tries_[level] = tries_[level] * decay_ + 1;
  }

  // Near `prior` until there are some outcomes.
  double chance(int level, double prior) const {
    constexpr double kPriorWeight = 4;
    return (hits_[level] + kPriorWeight * prior) / (tries_[level] + kPriorWeight);
  }

 private:
  double decay_;
  std::array<double, kLevels> hits_{};
  std::array<double, kLevels> tries_{};
};

}  // namespace reprise
