#include "engine/memory_plan.h"

#include <gmock/gmock.h>

#include "models/model.h"
#include "support/expect_error.h"

namespace reprise {
namespace {

using ::testing::ElementsAre;
using testing::failsWith;

constexpr uint64_t kMiB = 1 << 20;

// 500 MiB of weights, 128 KiB for each row of a step, 32 KiB for each token of each group, and 10 MiB for a slot
// unless it is given rows, each of which is 1 KiB.
class SizedBackend : public Backend {
  static uint64_t outputBytes(const Program& program) {
    return program.values.empty() ? 0 : program.vocabularySize() * sizeof(float);
  }

  std::string description() const override { return "sized"; }
  std::string numerics() const override { return "none"; }
  MemoryNeed measure(const Program& program, const StepLimits& limits) const override {
    std::vector<uint64_t> perBlock(program.pageGroups.size(), limits.pageSize * kMiB / 32);
    for (const RecurrentState& state : program.recurrent)
      perBlock.push_back(state.rows > 0 ? state.rows * 1024 : 10 * kMiB);
    return {500 * kMiB, limits.maxRows * kMiB / 8 + limits.maxOutputs * outputBytes(program), perBlock};
  }
  std::unique_ptr<Executable> bind(const Program&, const StepLimits&, const LoadProgress&) const override {
    ADD_FAILURE() << "planning must load nothing";
    return nullptr;
  }
};

const Program kDense{.pageGroups = {Reach{}}};
const Program kWindowed{.pageGroups = {Reach{}, Reach{.window = 128}}};
const Program kHybrid{.pageGroups = {Reach{}}, .recurrent = {RecurrentState{}}};
const BlockReuseConfig kNoReuse{.enableReuse = false};

MemoryPlan planFor(const RuntimeConfig& config, const Program& program = kDense, Outputs outputs = Outputs::kLastToken,
                   const DraftSpec& draft = {}) {
  const Model model{{.vocabularySize = 1000, .context = 8192, .contextIsHardLimit = true}, program};
  return planMemory(model, SizedBackend(), config, outputs, {.resident = 40 * kMiB, .available = 2000 * kMiB}, draft);
}

MemoryPlan planWith(const DraftSpec& draft, const RuntimeConfig& config, const Program& program = kDense) {
  return planFor(config, program, Outputs::kLastToken, draft);
}

TEST(MemoryPlan, LeavesTheMachineRoomByDefault) {
  const MemoryPlan plan = planFor({});
  EXPECT_EQ(plan.limit, (40 + 1600) * kMiB);
  EXPECT_TRUE(plan.fits());
  EXPECT_NEAR(plan.cache(), 500 * kMiB, 2 * kMiB) << "a quarter of what is free";
  EXPECT_GT(plan.process, 40 * kMiB);
  EXPECT_EQ(plan.limits.context, 8192);
  EXPECT_EQ(plan.limits.pageSize, 32);
  EXPECT_EQ(plan.prefillChunk, 512);
}

TEST(MemoryPlan, RetainsLessThanALongContextNeedsByDefault) {
  const Model model{{.vocabularySize = 1000, .context = 1 << 20}, kDense};
  const MemoryPlan plan = planMemory(model, SizedBackend(), {}, Outputs::kLastToken, {.available = 4000 * kMiB});
  EXPECT_GT(plan.cache(), 2000 * kMiB);
  EXPECT_NEAR(cacheLayoutOf(kDense, plan).groups[0].keep, 1000, 5) << "pages of 1 MiB";
}

TEST(MemoryPlan, TakesNoMorePagesThanAFullBatchCanUseWithoutReuse) {
  EXPECT_THAT(planFor({.context = 100, .maxBatch = 3, .blockReuseConfig = kNoReuse}).limits.pages, ElementsAre(3 * 4));
  EXPECT_EQ(planFor({.maxBatch = 3, .blockReuseConfig = kNoReuse}, kHybrid).limits.slots, 3);
}

TEST(MemoryPlan, GivesAWindowPagesForItselfAndAChunk) {
  const MemoryPlan plan = planFor({.maxBatch = 1, .prefillChunk = 64, .blockReuseConfig = kNoReuse}, kWindowed);
  EXPECT_THAT(plan.limits.pages, ElementsAre(8192 / 32, ::testing::Le((128 + 64) / 32 + 1)));
}

TEST(MemoryPlan, SharesSpareMemoryBetweenAllPools) {
  const MemoryPlan windowed = planFor({.memoryBytes = 4000 * kMiB}, kWindowed);
  EXPECT_GT(windowed.limits.pages[1], 10 * windowed.pools[1].perSequence);
  EXPECT_GT(windowed.limits.pages[0], windowed.limits.pages[1]);
  const MemoryPlan hybrid = planFor({.memoryBytes = 4000 * kMiB}, kHybrid);
  EXPECT_GT(hybrid.limits.slots, 100);
  EXPECT_NEAR(hybrid.total(), hybrid.limit, 12 * kMiB);
}

TEST(MemoryPlan, HasRoomForManyShortRequestsWhereMemoryIsToSpare) {
  const Program smallSlots{.pageGroups = {Reach{}}, .recurrent = {RecurrentState{.rows = 80}}};
  const MemoryPlan hybrid = planFor({.memoryBytes = 4000 * kMiB}, smallSlots);
  EXPECT_GE(hybrid.limits.slots, hybrid.limits.pages[0] / 4 * 5) << "five snapshots for each request of four pages";
  const MemoryPlan windowed = planFor({.memoryBytes = 100'000 * kMiB}, kWindowed);
  EXPECT_GE(windowed.limits.pages[1], (1 << 20) / 32) << "a million tokens, as of full attention";
}

TEST(MemoryPlan, KeepsSlotsForATurnsSnapshotsWhereMemoryIsShort) {
  const MemoryPlan plan = planFor({.memoryBytes = 700 * kMiB}, kHybrid);
  EXPECT_TRUE(plan.fits());
  EXPECT_GE(plan.limits.slots, 1 + 5);
}

TEST(MemoryPlan, CountsTheQueueOfTheDiskTier) {
  EXPECT_LE(planFor({.memoryBytes = 1000 * kMiB, .cacheDir = "state"}).limits.pages[0],
            planFor({.memoryBytes = 1000 * kMiB}).limits.pages[0] - 32);
}

TEST(MemoryPlan, KeepsTheSizesThatAreGiven) {
  const MemoryPlan plan = planFor(
      {.kv = KvPrecision::kQ8, .context = 300, .maxBatch = 5, .prefillChunk = 2, .pageSize = 8, .cachePages = 900});
  EXPECT_EQ(plan.prefillChunk, 2);
  EXPECT_THAT(plan.limits, ::testing::FieldsAre(5, 5, 5, 300, 8, ElementsAre(900), KvType::kQ8, 0));
}

TEST(MemoryPlan, HasLogitsForEveryRowWhenScoring) {
  EXPECT_EQ(planFor({}, kDense, Outputs::kEveryToken).limits.maxOutputs, 512);
}

TEST(MemoryPlan, HasRowsOfLogitsForScoringAndGuessesWhereMemoryAllows) {
  EXPECT_EQ(planFor({.maxBatch = 1}).limits.maxOutputs, 32);
  const MemoryPlan adaptive = planWith({DraftSpec::Kind::kNgram}, {.maxBatch = 1, .prefillChunk = 1}, kHybrid);
  EXPECT_GE(adaptive.guesses.most, 8);
  EXPECT_GT(std::min(adaptive.limits.maxRows, adaptive.limits.maxOutputs), adaptive.guesses.most);
  EXPECT_EQ(planWith({DraftSpec::Kind::kNgram, 5}, {.maxBatch = 8}).limits.maxOutputs, 8 * (1 + 5));
}

TEST(MemoryPlan, GivesUpNoContextAndNoChunkForGuessesThatNobodyAskedFor) {
  for (Program program : {kDense, kHybrid}) {
    program.values = {{.width = 250'000}};
    for (uint64_t limit = 560 * kMiB; limit < 1200 * kMiB; limit += 9 * kMiB) {
      const RuntimeConfig config{.memoryBytes = limit, .maxBatch = 1};
      const MemoryPlan plain = planFor(config, program);
      const MemoryPlan plan = planWith({DraftSpec::Kind::kNgram}, config, program);
      ASSERT_EQ(plan.fits(), plain.fits()) << limit;
      EXPECT_EQ(plan.prefillChunk, plain.prefillChunk);
      EXPECT_EQ(plan.limits.context, plain.limits.context) << limit;
    }
  }
}

TEST(MemoryPlan, AlwaysHasRoomForAFixedDraft) {
  const RuntimeConfig config{.memoryBytes = 1, .maxBatch = 1, .prefillChunk = 1, .blockReuseConfig = kNoReuse};
  const MemoryPlan plan = planWith({DraftSpec::Kind::kNgram, 6}, config, kHybrid);
  EXPECT_EQ(plan.limits.maxRows, 7);
  EXPECT_EQ(plan.limits.maxOutputs, 7);
  EXPECT_EQ(plan.limits.slots, 7);
  const MemoryPlan ample = planWith({DraftSpec::Kind::kNgram, 6},
                                    {.memoryBytes = 9000 * kMiB, .maxBatch = 3, .blockReuseConfig = kNoReuse}, kHybrid);
  EXPECT_EQ(ample.limits.slots, 3 * 7);
  EXPECT_EQ(ample.guesses.slots, 3 * 6);
}

TEST(MemoryPlan, CountsADraftersWeightsAndPools) {
  const Program head{.pageGroups = {Reach{}}, .inputWidths = {8}};
  for (const DraftSpec& draft : {DraftSpec{DraftSpec::Kind::kModel, 0, kHybrid}, {DraftSpec::Kind::kHead, 0, head}}) {
    const MemoryPlan plan = planWith(draft, {.memoryBytes = 3000 * kMiB});
    EXPECT_EQ(plan.weights, 1000 * kMiB);
    EXPECT_EQ(plan.draft.limits.pages, plan.limits.pages);
    const uint64_t state = (2 * plan.limits.pages[0] + 10 * plan.draft.limits.slots) * kMiB;
    EXPECT_LE(state + 1000 * kMiB + 2 * 64 * kMiB, 3000 * kMiB);
    EXPECT_NEAR(plan.total(), plan.limit, 14 * kMiB);
    EXPECT_FALSE(planWith(draft, {.memoryBytes = 1000 * kMiB}).fits());
  }
}

TEST(MemoryPlan, LowersTheContextToWhatTheGivenPagesHold) {
  EXPECT_EQ(planFor({.pageSize = 4, .cachePages = 10}).limits.context, 40);
}

TEST(MemoryPlan, LowersTheChunkAndNotTheContextWhereEveryGroupHasAWindow) {
  const Program onlyWindows{.pageGroups = {Reach{.window = 8}}};
  RuntimeConfig config{.pageSize = 4, .cachePages = 12};
  const MemoryPlan plan = planFor(config, onlyWindows);
  EXPECT_EQ(plan.limits.context, 8192);
  EXPECT_EQ(plan.prefillChunk, 32);
  EXPECT_EQ(planFor(config, kWindowed).limits.context, 48);

  // A chunk of 38 and the 7 tokens before it touch at most 12 pages.
  config.context = 200;
  config.prefillChunk = 64;
  EXPECT_THAT([&] { planFor(config, onlyWindows); }, failsWith(ErrorKind::kInvalidInput, "--prefill-chunk to 38"));
  config.prefillChunk = 38;
  EXPECT_EQ(planFor(config, onlyWindows).limits.context, 200);
}

TEST(MemoryPlan, FillsEveryLimitWithoutPassingIt) {
  for (uint64_t limit = 570 * kMiB; limit < 900 * kMiB; limit += 7 * kMiB) {
    const MemoryPlan plan = planFor({.memoryBytes = limit});
    EXPECT_LE(plan.total(), limit);
    EXPECT_GT(plan.total() + plan.bytesOf(0, 2), limit);
    EXPECT_GE(plan.limits.pages[0] * plan.limits.pageSize, plan.limits.context);
  }
}

TEST(MemoryPlan, ShrinksTheChunkBeforeTheContextGetsShort) {
  // 4,096 tokens take 128 MiB, which leaves room for 128 rows (16 MiB) but not for 256.
  const MemoryPlan plan = planFor({.memoryBytes = 700 * kMiB});
  EXPECT_EQ(plan.prefillChunk, 128);
  EXPECT_GE(plan.limits.context, 4096);
}

TEST(MemoryPlan, DoesNotShrinkTheChunkForALittleMoreContext) {
  // The state gets 84 MiB beside 32 rows, 80 beside 64, and 72 beside 128.
  EXPECT_EQ(planFor({.memoryBytes = 640 * kMiB}).prefillChunk, 64);
}

TEST(MemoryPlan, RefusesWithTheSumAndALimitThatWorks) {
  // 500 + 4 for 32 rows + 8 for 256 tokens + 52 for the process
  const MemoryPlan plan = planFor({.memoryBytes = 100 * kMiB});
  EXPECT_THAT([&] { requireFit(plan); }, failsWith(ErrorKind::kCapacity, "needs 564", "is 100", "--memory to 567M"));
  EXPECT_TRUE(planFor({.memoryBytes = 567 * kMiB}).fits());
}

TEST(MemoryPlan, NeverShrinksWhatIsGiven) {
  EXPECT_FALSE(planFor({.memoryBytes = 700 * kMiB, .context = 8192}).fits());
  EXPECT_FALSE(planFor({.memoryBytes = 700 * kMiB, .context = 2048, .prefillChunk = 2048}).fits());
  EXPECT_FALSE(planFor({.cachePages = 10'000}).fits());
}

TEST(MemoryPlan, NamesTheSizeThatIsWrong) {
  const std::vector<std::pair<RuntimeConfig, std::string>> cases = {
      {{.context = -1}, "--context"},          {{.context = 8193}, "8,192"},
      {{.maxBatch = 1025}, "--max-batch"},     {{.prefillChunk = -5}, "--prefill-chunk"},
      {{.pageSize = 2}, "--page-size"},        {{.pageSize = 24}, "--page-size"},
      {{.pageSize = 512}, "--page-size"},      {{.cachePages = -1}, "--cache-pages"},
      {{.draftTokens = 33}, "--draft-tokens"}, {{.context = 65, .cachePages = 2}, "64"},
  };
  for (const auto& one : cases) {
    EXPECT_THAT([&] { planFor(one.first); }, failsWith(ErrorKind::kInvalidInput, one.second));
  }
}

}  // namespace
}  // namespace reprise
