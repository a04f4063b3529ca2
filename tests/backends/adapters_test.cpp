// LoRA in the linear op, on every instruction set.
#include <array>

#include "backends/cpu/cpu_backend.h"
#include "backends/harness.h"

namespace reprise::testing {
namespace {

constexpr AdapterId kFirst{0};

// Adapts every `every`th matrix.
void addAdapter(Program& program, RandomWeights& random, int rank, DType type, size_t every = 1) {
  Adapter& adapter = program.adapters.emplace_back();
  for (size_t index = 0; index < program.weights.size(); index += every) {
    const Matrix& base = program.weights[index].source;
    adapter[static_cast<WeightId>(index)] = {random.matrix(rank, base.cols(), type),
                                             random.matrix(base.rows(), rank, type), 0.75F};
  }
}

TEST_P(OpSuite, AddsAdaptersOfEveryTypeAndRankBeforeTheGateAndTheResidual) {
  for (const DType type : {DType::kF32, DType::kF16, DType::kBf16}) {
    for (const int rank : {1, 16, 37}) {
      SCOPED_TRACE(::testing::Message() << infoOf(type).name << ", rank " << rank);
      const Value x = input(45);
      const Value h = b.norm(x, random.norm(Norm::Kind::kRms, 45));
      Program program = b.finish(x + b.gatedLinear(h, weights(45, 45), weights(45, 45), Activation::kSilu));
      addAdapter(program, random, rank, type);
      for (const int chunk : {1, 21}) expectNearReference(program, 2e-5, {.chunk = chunk, .adapter = kFirst});
    }
  }
}

TEST_P(OpSuite, HoldsAdaptersAtEightBitsBesideQuantisedWeights) {
  for (const DType type : {DType::kQ80, DType::kQ40}) {
    Program program = b.finish(b.linear(input(96), weights(2500, 96, type)));
    addAdapter(program, random, type == DType::kQ80 ? 16 : 37, DType::kF32);
    // Each factor is off by up to 1/254 of its largest, and the adapter is as strong as the weights.
    for (const int chunk : {1, 11})
      expectNearReference(program, 0.03, {.tokens = 11, .chunk = chunk, .adapter = kFirst});
  }
}

TEST_P(OpSuite, AdaptsThePartsOfAFusedProjectionFromOneDown) {
  const Value x = input(40);
  const Value first = b.linear(x, weights(21, 40));
  const Value second = b.linear(x, weights(21, 40));
  Program program = b.finish(b.concat(first, b.concat(second, b.linear(x, weights(5, 40)))));
  addAdapter(program, random, 20, DType::kF16);
  program.adapters[0].at(WeightId{2}).down = program.adapters[0].at(WeightId{1}).down;
  program.adapters[0].at(WeightId{3}).down = random.matrix(20, 40);
  expectNearReference(program, 2e-5, {.adapter = kFirst});
}

TEST_P(OpSuite, GivesAnAdapterTheSameBitsBesideAnyOthersAndLeavesTheBaseItsOwn) {
  for (const DType type : {DType::kBf16, DType::kQ40}) {
    Value x = input(64);
    const Value h = b.norm(x, random.norm(Norm::Kind::kRms, 64));
    const Value q = b.linear(h, weights(64, 64, type));
    const Value k = b.linear(h, weights(32, 64));
    x = x + b.linear(b.attention(q, k, k, {32, 0.1F}), weights(64, 64, type));
    Program program = b.finish(b.gatedLinear(x, weights(300, 64, type), weights(300, 64, type), Activation::kSilu));
    const std::vector<float> base = runCpu(program, {});
    addAdapter(program, random, 16, DType::kF32);
    addAdapter(program, random, 40, DType::kF16, 2);
    for (const AdapterId adapter : {kNoAdapter, kFirst, AdapterId{1}}) {
      const std::vector<float> alone = runCpu(program, {.threads = 1, .adapter = adapter});
      EXPECT_EQ(alone == base, adapter == kNoAdapter);
      for (const auto [chunk, mates, threads] : {std::array{1, 2, 2}, {3, 4, 1}, {9, 10, 3}, {21, 7, 2}}) {
        EXPECT_TRUE(runCpu(program, {.chunk = chunk, .threads = threads, .mates = mates, .adapter = adapter}) == alone)
            << "chunks of " << chunk << ", adapter " << static_cast<int>(adapter);
      }
    }
  }
}

TEST(Adapters, FollowTheirRowsToTheOutputsAndCountAsWeights) {
  RandomWeights random;
  Builder b(Precision::kStored);
  Program program = b.finish(b.linear(b.embedTokens(random.fromValues({1, 2}, 1)), {random.fromValues({10}, 1)}));
  const StepLimits limits{8, 2, 2, 8, 4};
  const auto backend = makeCpuBackend({.threads = 1});
  const uint64_t without = backend->measure(program, limits).weights;
  program.adapters.push_back({{WeightId{1}, {random.fromValues({3}, 1), random.fromValues({5}, 1), 2}}});
  EXPECT_GT(backend->measure(program, limits).weights, without);

  StepInputs inputs(program, limits);
  inputs.add(std::array{0, 0, 1}, 0, {}, 1);
  inputs.add(std::array{0, 1}, 0, {.adapter = kFirst}, 1);
  const auto executable = backend->bind(program, limits);
  const Logits logits = executable->step(inputs);
  EXPECT_EQ(logits[0][0], 10 * 2);
  EXPECT_EQ(logits[1][0], (10 + 2 * 5 * 3) * 2);
}

}  // namespace
}  // namespace reprise::testing
