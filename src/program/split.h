#pragma once

#include <memory>
#include <string>
#include <vector>

#include "program/program.h"

namespace reprise {

// Tensor parallelism. The channels between a projection up and one down are dealt out to the ranks, in whole key heads
// and whole blocks of weights, and the ranks' partial results are summed. Each rank computes all else for itself,
// including layers with fewer such units than there are ranks.
class ProgramSplit {
 public:
  struct Part {
    // Only the first rank's has logits and exposed values. The others end with their last sum.
    Program program;
    std::vector<size_t> origins;  // for each op, the one of the whole Program that it comes from
  };

  // The Program must outlive this.
  ProgramSplit(const Program& program, int ranks);

  // Why it cannot be split, to follow a model's name: "has recurrent layers". Empty if it can.
  const std::string& obstacle() const { return obstacle_; }

  // With no link, the part can be measured but not run.
  Part partOf(int rank, const std::shared_ptr<RankLink>& link = {}) const;

  // The most floats that one sum of a step adds up on a rank.
  size_t largestSum(const StepLimits& limits) const;

 private:
  const Program& program_;
  int ranks_;
  // For each value and then each state, the equal parts into which it can be cut, or 0 where it stays whole.
  std::vector<int> units_;
  std::string obstacle_;
};

}  // namespace reprise
