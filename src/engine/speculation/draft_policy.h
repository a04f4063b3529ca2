#pragma once

#include <array>

#include "engine/speculation/acceptance.h"

namespace reprise {

// What a step took.
struct StepTimes {
  int rows = 0;     // without guesses
  int guesses = 0;  // that were verified
  int passes = 0;   // of the drafter, each of which adds a token to every draft
  double verifySeconds = 0;
  double draftSeconds = 0;
};

// The tokens that a step is expected to give, and its cost, where the step without speculation costs 1.
struct Outlook {
  double tokens = 0;
  double guessCost = 0;
  double passCost = 0;
  double cost = 1;

  double rate() const { return tokens / cost; }
  // The chance above which one more guess raises the rate.
  double bar() const;
  // Whether a pass takes too little time to weigh it.
  bool passesAreFree() const;

  void addPass() { cost += passCost; }
  void addGuess(double chance) {
    tokens += chance;
    cost += guessCost;
  }
};

// Learns what guesses bring and cost, on this machine and in this traffic.
class DraftPolicy {
 public:
  DraftPolicy();

  Outlook outlook(int rows) const;

  // That a guess comes true if those before it do. `own` is the sequence's record.
  double chance(const Acceptance& own, int level) const;
  // The tokens that the next guess is expected to give beyond `bar`, after guesses that all hold with `survival`.
  double promise(const Acceptance& own, double survival, double bar) const;

  void recordGuess(Acceptance& own, int level, bool accepted);
  // For a step that only decodes.
  void recordStep(const StepTimes& step);

 private:
  // For steps whose rows round up to the same power of two.
  struct Costs {
    double perGuess = 0;  // over a plain row's share of the step
    double evidence = 0;
    double perPass = 0;  // over the plain step
  };

  void learnGuessCost(Costs& costs, const StepTimes& step) const;

  Acceptance acceptance_{/*memory=*/128};
  std::array<double, Acceptance::kLevels> levelShares_{};
  std::array<Costs, 11> costs_{};
  StepTimes previous_;
};

}  // namespace reprise
