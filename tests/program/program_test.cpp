#include <gmock/gmock.h>

#include <numeric>

#include "program/arena.h"
#include "program/builder.h"
#include "program/cost.h"
#include "program/passes.h"
#include "support/expect_error.h"
#include "support/random_weights.h"

namespace reprise::testing {
namespace {

using ::testing::ElementsAre;

const StepLimits kLimits{
    .maxRows = 8, .maxOutputs = 2, .maxSequences = 2, .context = 16, .pageSize = 4, .pages = {4}, .slots = 2};
constexpr std::array kPageIds = {PageId{0}, PageId{1}, PageId{2}, PageId{3}};
constexpr std::array kTables = {std::span<const PageId>(kPageIds)};
constexpr SequenceState kPages{kTables};

// Llama's shape: 64 channels, two heads of 32 over one of keys, 96 hidden, and 50 tokens with tied embeddings.
Program transformer(RandomWeights& random, int layers, Precision precision = Precision::kQ8) {
  Builder b(precision);
  const Matrix table = random.matrix(50, 64);
  const auto norm = [&](Value x) { return b.norm(x, random.norm(Norm::Kind::kRms, 64)); };
  Value x = b.embedTokens(table);
  for (int layer = 0; layer < layers; ++layer) {
    const Value h = norm(x);
    const Value q = b.linear(h, {random.matrix(64, 64)});
    const Value k = b.linear(h, {random.matrix(32, 64)});
    const Value v = b.linear(h, {random.matrix(32, 64)});
    x = x + b.linear(b.attention(q, k, v, {32}), {random.matrix(64, 64)});
    const Value hidden = b.gatedLinear(norm(x), {random.matrix(96, 64)}, {random.matrix(96, 64)}, Activation::kSilu);
    x = x + b.linear(hidden, {random.matrix(64, 96)});
  }
  return b.finish(b.linear(norm(x), {table, {}, WeightRole::kVocabulary}));
}

template <class Kind>
auto countOf(const Program& program) {
  return std::ranges::count_if(program.ops, [](const Op& op) { return std::holds_alternative<Kind>(op); });
}

ArenaPlan planOneOpAtATime(const Program& program) {
  std::vector<int> phases(program.ops.size());
  std::iota(phases.begin(), phases.end(), 0);
  return planArena(program, kLimits, phases);
}

TEST(Builder, FusesALayerIntoFourLinearOps) {
  RandomWeights random;
  const Program program = transformer(random, 3);
  EXPECT_EQ(countOf<LinearOp>(program), 3 * 4 + 1);
  EXPECT_EQ(countOf<NormOp>(program), 0);
  EXPECT_EQ(countOf<AddOp>(program), 0);
}

TEST(Builder, KeepsAValueThatHasAnotherReader) {
  RandomWeights random;
  Builder b(Precision::kStored);
  const Value h = b.norm(b.embedTokens(random.matrix(5, 8)), random.norm(Norm::Kind::kRms, 8));
  const Value y = b.linear(h, {random.matrix(8, 8)});
  const Program program = b.finish(y + h + y);
  EXPECT_EQ(countOf<NormOp>(program), 1);
  EXPECT_EQ(countOf<AddOp>(program), 2);
}

TEST(Builder, HoldsTiedEmbeddingsOnce) {
  RandomWeights random;
  EXPECT_EQ(transformer(random, 1).weights.size(), 1 + 7);
}

TEST(Builder, NamesAMatrixThatDoesNotFit) {
  RandomWeights random;
  Builder b(Precision::kStored);
  const Value x = b.embedTokens(random.matrix(5, 8));
  const Matrix wrong = random.matrix(8, 9);
  EXPECT_THAT([&] { b.linear(x, {wrong}); }, failsWith(ErrorKind::kInvalidInput, wrong.tensor().name));
}

TEST(Builder, RefusesToMixMergedRowsWithTokens) {
  const auto finishWith = [](auto write) {
    return [write] {
      Builder b(Precision::kStored);
      const Value x = b.input(4);
      write(b, x, b.slice(b.mergeRows(x, 2), 0, 4));
      b.finish();
    };
  };
  EXPECT_THAT(finishWith([](Builder& b, Value x, Value merged) { b.add(x, merged); }),
              failsWith(ErrorKind::kInternal, "merged rows"));
  EXPECT_THAT(finishWith([](Builder& b, Value /*x*/, Value y) { b.encoderAttention(y, y, y, 4, 1); }),
              failsWith(ErrorKind::kInternal, "merged rows"));
  EXPECT_THAT(finishWith([](Builder& b, Value /*x*/, Value merged) { b.expose(merged, Rows::kTokens); }),
              failsWith(ErrorKind::kInternal, "as outputs"));
}

TEST(Precision, NarrowsOnlyWhatFitsABlock) {
  RandomWeights random;
  const auto typeOf = [&](int cols, DType stored, WeightRole role, Precision precision) {
    return chooseType(random.matrix(1, cols, stored), role, precision);
  };
  EXPECT_EQ(typeOf(64, DType::kBf16, WeightRole::kMatrix, Precision::kQ4), DType::kQ40);
  EXPECT_EQ(typeOf(48, DType::kBf16, WeightRole::kMatrix, Precision::kQ4), DType::kBf16);
  EXPECT_EQ(typeOf(64, DType::kBf16, WeightRole::kExact, Precision::kQ8), DType::kBf16);
  EXPECT_EQ(typeOf(256, DType::kBf16, WeightRole::kVocabulary, Precision::kQ4), DType::kQ6K);
  EXPECT_EQ(typeOf(64, DType::kBf16, WeightRole::kVocabulary, Precision::kQ4), DType::kQ80);
  EXPECT_EQ(typeOf(64, DType::kQ40, WeightRole::kMatrix, Precision::kQ8), DType::kQ40);
  EXPECT_EQ(typeOf(64, DType::kQ8Z, WeightRole::kMatrix, Precision::kQ8), DType::kQ8Z);
  EXPECT_EQ(typeOf(64, DType::kQ8Z, WeightRole::kMatrix, Precision::kQ4), DType::kQ40);
}

TEST(Arena, DoesNotGrowWithTheLayers) {
  RandomWeights random;
  EXPECT_EQ(planOneOpAtATime(transformer(random, 30)).floats, planOneOpAtATime(transformer(random, 5)).floats);
}

TEST(Arena, NeverOverwritesAValueBeforeItsLastReader) {
  RandomWeights random;
  const Program program = transformer(random, 4);
  const ArenaPlan plan = planOneOpAtATime(program);
  std::vector<ValueId> holder(plan.floats);
  const auto roomOf = [&](ValueId id) {
    return std::span(holder).subspan(plan[id].offset,
                                     static_cast<size_t>(plan[id].stride) * kLimits.rowsOf(program[id].rows));
  };
  for (const Op& op : program.ops) {
    const Operands<const ValueId> operands = operandsOf(op);
    for (const ValueId* id : operands.writes) std::ranges::fill(roomOf(*id), *id);
    for (const ValueId* id : operands.reads) EXPECT_EQ(std::ranges::count(roomOf(*id), *id), roomOf(*id).size());
  }
}

TEST(StepInputs, NumbersRowsAcrossSequences) {
  RandomWeights random;
  const Program program = transformer(random, 1);
  StepInputs inputs(program, kLimits);
  inputs.add(std::array{7, 8, 9}, 3, kPages, 1);
  inputs.add(std::array{5, 6}, 0, {std::array{kTables[0].last(1)}}, 1);
  EXPECT_THAT(std::vector(inputs.positions().begin(), inputs.positions().end()), ElementsAre(3, 4, 5, 0, 1));
  EXPECT_THAT(std::vector(inputs.outputRows().begin(), inputs.outputRows().end()), ElementsAre(2, 4));
  EXPECT_EQ(inputs.pagesOfRow(2, 0)[1], PageId{1});
  EXPECT_EQ(inputs.pagesOfRow(3, 0)[0], PageId{3});
}

TEST(StepInputs, RefusesWhatTheArenaHasNoRoomFor) {
  RandomWeights random;
  const Program program = transformer(random, 1);
  StepInputs inputs(program, kLimits);
  const std::vector<int32_t> tokens(9);
  const std::array beyond = {PageId{4}};
  const auto three = std::span(tokens).first(3);
  EXPECT_THROW(inputs.add(tokens, 0, kPages, 1), Error);
  EXPECT_THROW(inputs.add(three, 0, kPages, 3), Error);
  EXPECT_THROW(inputs.add(three, 14, kPages, 1), Error);
  EXPECT_THROW(inputs.add(three, 2, {std::array{kTables[0].first(1)}}, 1), Error);
  EXPECT_THROW(inputs.add(three, 0, {std::array{std::span<const PageId>(beyond)}}, 1), Error);
}

TEST(StepInputs, NeedsEveryPageOfTheOtherSequenceForCrossAttention) {
  const Program program{.pageGroups = {Reach{.cross = 13}}};
  StepInputs inputs(program, kLimits);
  const std::array tooShort = {std::span<const PageId>(kPageIds).first(3)};
  EXPECT_THAT([&] { inputs.add(std::array{1}, 0, {tooShort}, 1); }, failsWith(ErrorKind::kInternal, "limits or state"));
  inputs.add(std::array{1}, 0, kPages, 1);
  EXPECT_EQ(inputs.pagesOfRow(0, 0)[3], PageId{3});
}

TEST(StepInputs, MakesAnOutputOfEachRunOfMergedRows) {
  StepInputs inputs({.mergedRows = 3}, {.maxRows = 9, .maxOutputs = 3, .maxSequences = 2, .context = 6});
  EXPECT_THAT([&] { inputs.addRows(4); }, failsWith(ErrorKind::kInternal, "runs of 3"));
  EXPECT_EQ(inputs.addRows(3), 0);
  EXPECT_EQ(inputs.addRows(6), 3);
  EXPECT_THAT(std::vector(inputs.outputRows().begin(), inputs.outputRows().end()), ElementsAre(2, 5, 8));
}

TEST(StepInputs, NeedsOnlyTheSinksAndTheWindow) {
  RandomWeights random;
  Program program = transformer(random, 1);
  imposeWindow(program, {.window = 5, .sinks = 1});
  const auto add = [&](int position, const std::vector<PageId>& table) {
    StepInputs(program, kLimits).add(std::array{1}, position, {std::array{std::span(table)}}, 1);
  };
  EXPECT_NO_THROW(add(12, {PageId{0}, kNoPage, PageId{1}, PageId{2}}));
  EXPECT_THROW(add(11, {PageId{0}, kNoPage, PageId{1}, PageId{2}}), Error);
  EXPECT_THROW(add(12, {kNoPage, PageId{0}, PageId{1}, PageId{2}}), Error);
}

TEST(Cost, CountsOnlyWantedRowsAfterTheLastAttention) {
  RandomWeights random;
  const Program program = transformer(random, 1);
  StepInputs inputs(program, kLimits);
  inputs.add(std::array{1, 2, 3}, 4, kPages, 1);
  OpCost total;
  for (const OpCost& cost : costOfStep(program, inputs, KvType::kF16)) {
    total = {"", total.bytes + cost.bytes, total.int8Ops + cost.int8Ops, total.fp32Ops + cost.fp32Ops};
  }
  const double beforeAttention = 128 * 64;
  const double afterAttention = 64 * 64 + 3 * 96 * 64 + 50 * 64;
  EXPECT_EQ(total.int8Ops, 2 * (3 * beforeAttention + afterAttention));
  EXPECT_EQ(total.fp32Ops, 4 * 64 * (5 + 6 + 7));
  EXPECT_EQ(total.bytes, (beforeAttention + afterAttention) * 34 / 32 + 7 * 2 * 32 * 2);
}

}  // namespace
}  // namespace reprise::testing
