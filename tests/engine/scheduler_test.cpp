#include "engine/scheduler.h"

#include <gmock/gmock.h>

#include <random>
#include <vector>

#include "base/numbers.h"
#include "engine/page_pool.h"
#include "support/expect_error.h"

namespace reprise {
namespace {

using ::testing::ElementsAre;

constexpr StepLimits kLimits{.maxRows = 16, .maxSequences = 4, .context = 64, .pageSize = 4, .pages = 100};

std::vector<int> grantsFor(const std::vector<Demand>& queue, const StepLimits& limits = kLimits, int chunk = 16) {
  std::vector<int> grants(limits.maxSequences);
  grants.resize(schedule(queue, limits, chunk, grants));
  return grants;
}

StepLimits withPages(int pages) {
  StepLimits limits = kLimits;
  limits.pages = pages;
  return limits;
}

Demand waiting(int length, int maxLength = 64) { return {length, 0, maxLength}; }
Demand decoding(int length) { return {length, length - 1, 64}; }

TEST(Scheduler, FillsTheRowsThatDecodesLeaveWithAPrefillChunk) {
  EXPECT_THAT(grantsFor({decoding(9), decoding(5), waiting(40), waiting(3)}), ElementsAre(1, 1, 14));
}

TEST(Scheduler, SharesAChunkBetweenPrompts) {
  EXPECT_THAT(grantsFor({{20, 16, 64}, waiting(5), waiting(30)}), ElementsAre(4, 5, 7));
}

TEST(Scheduler, DoesNotCountDecodesAgainstTheChunk) {
  EXPECT_THAT(grantsFor({decoding(9), decoding(5), decoding(7), waiting(40)}, kLimits, 2), ElementsAre(1, 1, 1, 2));
}

TEST(Scheduler, RunsNoMoreSequencesThanTheBatchHolds) {
  EXPECT_THAT(grantsFor(std::vector(6, waiting(2))), ElementsAre(2, 2, 2, 2));
}

TEST(Scheduler, AdmitsOnlyWhereEveryoneHasAPageToGrowInto) {
  // 3 + 1 pages and 2 + 1 pages.
  EXPECT_THAT(grantsFor({decoding(9), waiting(8)}, withPages(7)), ElementsAre(1, 8));
  EXPECT_THAT(grantsFor({decoding(9), waiting(8)}, withPages(6)), ElementsAre(1));
  EXPECT_THAT(grantsFor({decoding(9), waiting(7, 8)}, withPages(6)), ElementsAre(1, 7));
}

TEST(Scheduler, LetsNoSmallRequestPassALargeOne) {
  EXPECT_THAT(grantsFor({decoding(9), waiting(50), waiting(1)}, withPages(16)), ElementsAre(1));
}

TEST(Scheduler, PreemptsTheYoungestOnlyWhenPagesRunOut) {
  EXPECT_THAT(grantsFor({decoding(32), decoding(16), decoding(16)}, withPages(16)), ElementsAre(1, 1, 1));
  EXPECT_THAT(grantsFor({decoding(33), decoding(16), decoding(16)}, withPages(16)), ElementsAre(1, 1));
}

// Plays one step as the engine would, and gives the number of pre-emptions.
int playStep(std::vector<Demand>& queue, const StepLimits& limits, int chunk) {
  const std::vector<int> grants = grantsFor(queue, limits, chunk);
  int preempted = 0;
  int rows = 0;
  int pages = 0;
  for (size_t i = 0; i < queue.size(); ++i) {
    Demand& demand = queue[i];
    if (i >= grants.size()) {
      preempted += std::exchange(demand.computed, 0) > 0 ? 1 : 0;
      continue;
    }
    rows += grants[i];
    demand.computed += grants[i];
    pages += ceilDiv(demand.computed, limits.pageSize);
    if (demand.computed == demand.length) ++demand.length;
  }
  EXPECT_LE(rows, limits.maxRows);
  EXPECT_LE(pages, limits.pages);
  std::erase_if(queue, [](const Demand& demand) { return demand.length == demand.maxLength; });
  return preempted;
}

TEST(Scheduler, EndsEveryRequestInAPoolOfOneContext) {
  std::mt19937 random(1);
  int preempted = 0;
  for (const int chunk : {1, 3, 16}) {
    std::vector<Demand> queue;
    int stepsOneByOne = 0;
    for (int i = 0; i < 60; ++i) {
      const int prompt = std::uniform_int_distribution(1, 30)(random);
      queue.push_back(waiting(prompt, std::uniform_int_distribution(prompt + 1, 64)(random)));
      stepsOneByOne += ceilDiv(prompt, chunk) + queue.back().maxLength - prompt - 1;
    }
    for (int step = 0; step < stepsOneByOne; ++step) preempted += playStep(queue, withPages(16), chunk);
    EXPECT_THAT(queue, ::testing::IsEmpty()) << "chunk " << chunk;
  }
  EXPECT_GT(preempted, 0);
}

TEST(PagePool, HandsOutUsedPagesBeforeFreshOnes) {
  PagePool pool(10);
  PageLease kept(pool, 10);
  {
    PageLease gone(pool, 10);
    gone.growTo(1);
    kept.growTo(1);
    gone.growTo(2);
  }
  kept.growTo(4);
  EXPECT_THAT(kept.pages(), ElementsAre(PageId{1}, PageId{0}, PageId{2}, PageId{3}));
}

TEST(PagePool, NeverLendsAPageTwice) {
  PagePool pool(2);
  PageLease first(pool, 2);
  PageLease second(pool, 2);
  first.growTo(2);
  EXPECT_THAT([&] { second.growTo(1); }, testing::failsWith(ErrorKind::kInternal, "pages"));
}

}  // namespace
}  // namespace reprise
