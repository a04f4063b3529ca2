#include "engine/speculation/draft_policy.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace reprise {
namespace {

// A guess that only just pays is not worth the errors in the estimates.
constexpr double kMargin = 1.1;
constexpr double kFreePass = 0.01;

// The variance of a step's time over that of the first estimate below, both relative.
constexpr double kPriorEvidence = 0.25;

// One row is bound by memory, so another is cheap. Many rows are bound by arithmetic, and each pays in full.
double priorGuessCost(size_t bucket) {
  const auto rows = static_cast<double>(size_t{1} << bucket);
  return rows / (rows + 4);
}

size_t bucketOf(int rows, size_t buckets) {
  return std::min<size_t>(std::bit_width(static_cast<unsigned>(rows - 1)), buckets - 1);
}

double shareOfGuesses(const StepTimes& step) { return static_cast<double>(step.guesses) / step.rows; }

}  // namespace

double Outlook::bar() const { return kMargin * rate() * guessCost; }

bool Outlook::passesAreFree() const { return passCost < kFreePass; }

DraftPolicy::DraftPolicy() {
  levelShares_.fill(1.0 / Acceptance::kLevels);
  for (size_t bucket = 0; bucket < costs_.size(); ++bucket) costs_[bucket] = {priorGuessCost(bucket), kPriorEvidence};
}

Outlook DraftPolicy::outlook(int rows) const {
  const Costs& costs = costs_[bucketOf(rows, costs_.size())];
  return {.tokens = static_cast<double>(rows), .guessCost = costs.perGuess / rows, .passCost = costs.perPass};
}

double DraftPolicy::chance(const Acceptance& own, int level) const {
  return own.chance(level, acceptance_.chance(level, (level + 0.5) / Acceptance::kLevels));
}

double DraftPolicy::promise(const Acceptance& own, double survival, double bar) const {
  double gain = 0;
  for (int level = 0; level < Acceptance::kLevels; ++level) {
    gain += levelShares_[level] * std::max(0.0, survival * chance(own, level) - bar);
  }
  return gain;
}

void DraftPolicy::recordGuess(Acceptance& own, int level, bool accepted) {
  constexpr double kWeight = 1.0 / 32;
  own.record(level, accepted);
  acceptance_.record(level, accepted);
  for (double& share : levelShares_) share *= 1 - kWeight;
  levelShares_[level] += kWeight;
}

void DraftPolicy::recordStep(const StepTimes& step) {
  constexpr double kDrift = 0.002;
  const size_t bucket = bucketOf(step.rows, costs_.size());
  Costs& costs = costs_[bucket];
  if (step.rows == previous_.rows && step.guesses != previous_.guesses) learnGuessCost(costs, step);
  // An estimate that is too high would stop all guesses, and nothing would correct it.
  if (step.guesses == 0) costs.perGuess += kDrift * (priorGuessCost(bucket) - costs.perGuess);
  if (step.passes > 0) {
    const double plainSeconds = step.verifySeconds / (1 + costs.perGuess * shareOfGuesses(step));
    // A pass that lost its core says little.
    const double seen = std::min(step.draftSeconds / step.passes / plainSeconds, 2 * (costs.perPass + kFreePass));
    costs.perPass += (seen - costs.perPass) / 4;
  }
  previous_ = step;
}

// A Gauss-Newton step on the ratio of two neighbouring steps' times, in which the depth and the machine's load cancel.
void DraftPolicy::learnGuessCost(Costs& costs, const StepTimes& step) const {
  constexpr double kLargestError = 0.25;
  constexpr double kDecay = 0.98;
  const double now = 1 + costs.perGuess * shareOfGuesses(step);
  const double before = 1 + costs.perGuess * shareOfGuesses(previous_);
  const double error = std::log(step.verifySeconds / previous_.verifySeconds * before / now);
  const double slope = shareOfGuesses(step) / now - shareOfGuesses(previous_) / before;
  costs.evidence = std::max(kDecay * costs.evidence, kPriorEvidence) + slope * slope;
  costs.perGuess += slope * std::clamp(error, -kLargestError, kLargestError) / costs.evidence;
  costs.perGuess = std::clamp(costs.perGuess, 0.03, 1.5);
}

}  // namespace reprise
