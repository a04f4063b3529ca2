#include "engine/speculation/draft_policy.h"

#include <gtest/gtest.h>

#include <random>

namespace reprise {
namespace {

// A machine whose steps slow down with depth, jitter by a tenth, and now and then lose their core.
void simulate(DraftPolicy& policy, int rows, double guessCost, double passCost) {
  std::mt19937 random(1);
  std::uniform_real_distribution jitter(0.95, 1.05);
  for (int step = 0; step < 400; ++step) {
    const double plain = 0.01 * (1 + step / 200.0);
    const auto noise = [&] { return jitter(random) * (random() % 25 == 0 ? 6 : 1); };
    const int guesses = static_cast<int>(random() % 5) * rows;
    policy.recordStep({rows, guesses, 3, plain * (1 + guessCost * guesses) * noise(), plain * passCost * 3 * noise()});
  }
}

TEST(DraftPolicy, LearnsWhatAGuessAndAPassCostAtEachBatchSize) {
  DraftPolicy policy;
  simulate(policy, 1, 0.07, 0.3);
  simulate(policy, 8, 0.12, 0);
  EXPECT_NEAR(policy.outlook(1).guessCost, 0.07, 0.025);
  EXPECT_NEAR(policy.outlook(1).passCost, 0.3, 0.1);
  EXPECT_FALSE(policy.outlook(1).passesAreFree());
  EXPECT_NEAR(policy.outlook(8).guessCost, 0.12, 0.025);
  EXPECT_TRUE(policy.outlook(8).passesAreFree());
}

TEST(DraftPolicy, TriesGuessesAgainSomeTimeAfterTheySeemedTooDear) {
  DraftPolicy policy;
  simulate(policy, 1, 1.4, 0);
  EXPECT_GT(policy.outlook(1).bar(), 1);
  for (int step = 0; step < 500; ++step) policy.recordStep({.rows = 1, .verifySeconds = 0.01});
  EXPECT_LT(policy.outlook(1).bar(), 0.9);
}

TEST(DraftPolicy, TrustsARequestsOwnRecordOverOthersAndThoseOverTheDrafter) {
  constexpr int kSure = Acceptance::kLevels - 1;
  DraftPolicy policy;
  Acceptance failing(16);
  Acceptance fresh(16);
  EXPECT_GT(policy.chance(fresh, kSure), 0.9);
  for (int i = 0; i < 100; ++i) policy.recordGuess(failing, kSure, false);
  EXPECT_LT(policy.chance(fresh, kSure), 0.1);
  EXPECT_LT(policy.promise(fresh, 1, 0.2), 0.02);
  for (int i = 0; i < 12; ++i) policy.recordGuess(fresh, kSure, true);
  EXPECT_GT(policy.chance(fresh, kSure), 0.7);
  EXPECT_LT(policy.chance(failing, kSure), 0.1);
}

TEST(Outlook, SetsTheBarWhereAGuessBeginsToRaiseTheRate) {
  const Outlook start{.tokens = 8, .guessCost = 0.08};
  Outlook above = start;
  above.addGuess(start.bar());
  EXPECT_GT(above.rate(), start.rate());
  Outlook below = start;
  below.addGuess(0.8 * start.bar());
  EXPECT_LT(below.rate(), start.rate());
}

}  // namespace
}  // namespace reprise
