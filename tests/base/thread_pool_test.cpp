#include "base/thread_pool.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "base/core_turn.h"
#include "base/system.h"

namespace reprise {
namespace {

using ::testing::Each;

// A team larger than the machine sleeps at barriers, and a smaller one spins first.
class Team : public ::testing::TestWithParam<int> {
 protected:
  ThreadPool pool_{GetParam()};
};
INSTANTIATE_TEST_SUITE_P(ThreadPool, Team, ::testing::Values(1, 2, 19));

TEST_P(Team, RunsOnEveryThreadWithTheCallerFirst) {
  std::vector<std::thread::id> ids(GetParam());
  pool_.run([&](int thread) { ids[thread] = std::this_thread::get_id(); });
  EXPECT_EQ(ids[0], std::this_thread::get_id());
  EXPECT_EQ(std::set(ids.begin(), ids.end()).size(), ids.size());
  EXPECT_THAT(ids, Each(::testing::Ne(std::thread::id())));
}

TEST_P(Team, ShowsEveryWriteAfterABarrier) {
  std::vector<int> rounds(GetParam());
  std::atomic<int> staleReads = 0;
  pool_.run([&](int thread) {
    for (int round = 1; round <= 100; ++round) {
      rounds[thread] = round;
      pool_.barrier();
      if (std::ranges::count(rounds, round) != pool_.size()) ++staleReads;
      pool_.barrier();
    }
  });
  EXPECT_EQ(staleReads, 0);
}

TEST_P(Team, HandsOutEachTaskOnceBetweenBarriers) {
  std::vector<int> visits(1000);
  const auto twoPasses = [&](int /*thread*/) {
    for (int pass = 0; pass < 2; ++pass) {
      if (pass > 0) pool_.barrier();
      for (int task = pool_.nextTask(); task < std::ssize(visits); task = pool_.nextTask()) ++visits[task];
    }
  };
  pool_.run(twoPasses);
  pool_.run(twoPasses);
  EXPECT_THAT(visits, Each(4));
}

TEST_P(Team, WakesAfterIdling) {
  std::atomic<int> calls = 0;
  for (int step = 0; step < 5; ++step) {
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
    pool_.run([&](int /*thread*/) { ++calls; });
  }
  EXPECT_EQ(calls, 5 * GetParam());
}

void awaitWaiting(int count) {
  while (CoreTurn::waiting() != count) std::this_thread::yield();
}

TEST(CoreTurn, IsGivenInTheOrderAsked) {
  std::vector<int> order;
  {
    std::vector<std::jthread> askers;
    const CoreTurn first(usableCores());
    for (int asker = 0; asker < 5; ++asker) {
      askers.emplace_back([&, asker] {
        const CoreTurn turn(usableCores() + asker);
        order.push_back(asker);
      });
      awaitWaiting(asker + 1);
    }
    EXPECT_THAT(order, ::testing::IsEmpty());
  }
  EXPECT_THAT(order, ::testing::ElementsAre(0, 1, 2, 3, 4));
  EXPECT_EQ(CoreTurn::freeCores(), usableCores());
}

TEST(CoreTurn, RunsSideBySideAsFarAsTheCoresGoAndNeverJumpsTheQueue) {
  if (usableCores() < 2) GTEST_SKIP() << "this needs two cores";
  std::vector<int> order;
  {
    std::vector<std::jthread> askers;
    const CoreTurn first(1);
    std::jthread([] { const CoreTurn beside(usableCores() - 1); }).join();
    for (const int threads : {usableCores(), 1}) {
      askers.emplace_back([&, threads] {
        const CoreTurn turn(threads);
        order.push_back(threads);
      });
      awaitWaiting(static_cast<int>(askers.size()));
    }
  }
  EXPECT_THAT(order, ::testing::ElementsAre(usableCores(), 1));
}

}  // namespace
}  // namespace reprise
