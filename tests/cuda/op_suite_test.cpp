// The op suite on the CUDA back end, and the shapes at which its kernels take other paths.
#include <array>
#include <string_view>

#include "backends/cuda/cuda_backend.h"
#include "backends/harness.h"
#include "base/system.h"

namespace reprise::testing {

// That one takes the stand-in as long as all the others together. Shorter ones here and on whole models cover its
// parts.
void OpSuite::SetUp() {
  const std::string_view name = ::testing::UnitTest::GetInstance()->current_test_info()->name();
  if (name.starts_with("GivesTheSameBitsHoweverASequenceIsFed") && environment("REPRISE_FULL") != "1") {
    GTEST_SKIP() << "only with REPRISE_FULL=1";
  }
}

// The suite asks for the same bits on any count of threads. Here that varies graphs and the size of allocations.
std::unique_ptr<Backend> OpSuite::backend(int threads) {
  return makeCudaBackend(threads == 1 ? CudaOptions{.graphs = false} : CudaOptions{.pieceBytes = 8 << 10});
}

INSTANTIATE_TEST_SUITE_P(Cuda, OpSuite, ::testing::Values("device"), [](const auto& info) { return info.param; });

namespace {

constexpr double kExact = 2e-5;

// One row, a few and a tile take three different kernels.
constexpr std::array kChunks = {1, 9, 1000};

TEST_P(OpSuite, MultipliesSegmentsOfSeveralSlicesWithTheSameBitsInEachKernel) {
  for (const DTypeInfo& info : kDTypes) {
    SCOPED_TRACE(info.name);
    const auto type = static_cast<DType>(&info - kDTypes.data());
    // Five slices to a segment, and fewer in the last.
    const int columns = !info.quantized() ? 2125 : info.hasGroupScales() ? 9 * 256 : 67 * 32;
    const Program program = b.finish(b.linear(input(columns), weights(19, columns, type)));
    expectNearReference(program, kExact, {.tokens = 17});
    const std::vector<float> whole = runCpu(program, {.tokens = 17});
    for (const int chunk : {1, 16}) EXPECT_TRUE(runCpu(program, {.tokens = 17, .chunk = chunk}) == whole) << chunk;
  }
}

TEST_P(OpSuite, MultipliesARowTooLongForSharedMemory) {
  constexpr int kColumns = 513 * 32;
  const Program program = b.finish(b.linear(input(kColumns), weights(3, kColumns, DType::kQ40)));
  expectNearReference(program, kExact, {.tokens = 2, .chunk = 1});
}

TEST_P(OpSuite, GatesFullTilesAndLaunchesMoreProjectionsThanFitOneKernel) {
  for (const DType type : {DType::kQ80, DType::kF16}) {
    const Value x = input(64);
    std::vector<Value> parts{b.gatedLinear(x, weights(150, 64, type), weights(150, 64, type), Activation::kSilu)};
    for (const int channels : {129, 5, 16, 33}) parts.push_back(b.linear(x, weights(channels, 64, type)));
    Value all = parts.front();
    for (const Value part : std::span(parts).subspan(1)) all = b.concat(all, part);
    const Program program = b.finish(all);
    for (const int threads : {1, 2}) expectNearReference(program, kExact, {.tokens = 70, .threads = threads});
  }
}

// A draft head reads the normalised state, and must not change the answer by that.
TEST_P(OpSuite, GivesANormTheSameBitsInsideAProductAsOnItsOwn) {
  for (const Norm::Kind kind : {Norm::Kind::kRms, Norm::Kind::kLayer}) {
    for (const int length : {1120, 160}) {
      const Matrix table = random.matrix(kTokens, 1120);
      const Norm norm = random.norm(kind, length);
      const LinearWeights map = weights(7, 1120, DType::kQ80);
      const auto build = [&](bool apart) {
        const Value normalised = b.norm(b.embedTokens(table), norm);
        if (apart) b.expose(normalised, Rows::kTokens);
        return b.finish(b.linear(normalised, map));
      };
      expectNearReference(build(true), 0.03, {.tokens = 17});
      const std::vector<float> apart = runCpu(build(true), {.tokens = 17});
      for (const int chunk : kChunks) EXPECT_TRUE(runCpu(build(false), {.tokens = 17, .chunk = chunk}) == apart);
    }
  }
}

TEST_P(OpSuite, AttendsWithWideHeadsAndLargeGroupsWithTheSameBitsInEachKernel) {
  struct Case {
    int heads, headDim;
    KvType kv;
  };
  for (const Case c : {Case{2, 256, KvType::kF16}, Case{3, 136, KvType::kQ8}, Case{18, 8, KvType::kF32}}) {
    SCOPED_TRACE(c.headDim);
    const Value q = input(c.heads * c.headDim);
    const Value k = input(c.headDim);
    const Program program = b.finish(b.attention(q, k, input(c.headDim), {c.headDim, 0.2F}));
    expectNearReference(program, 5e-5, {.tokens = 135, .mates = 2, .kv = c.kv});
    EXPECT_TRUE(runCpu(program, {.tokens = 135, .chunk = 45, .kv = c.kv}) ==
                runCpu(program, {.tokens = 135, .kv = c.kv}));
  }
}

TEST_P(OpSuite, AttendsOverThreeSplitsWithTheSameBitsInAnyChunksAndPages) {
  constexpr int kLength = 2 * 128 + 20;
  const Value keys = input(24);
  const Value all = b.attention(input(48), keys, keys, {24, 0.3F});
  const Program program = b.finish(b.attention(all, keys, keys, {24, 0.3F, 90}));
  for (const Feeding feeding : {Feeding{.tokens = kLength, .chunk = 1, .pageSize = 32, .kv = KvType::kF16},
                                Feeding{.tokens = kLength, .chunk = 3, .pageSize = 4, .mates = 1, .kv = KvType::kQ8},
                                Feeding{.tokens = kLength, .chunk = 77, .pageSize = 256, .mates = 9, .moveAt = 150}}) {
    EXPECT_TRUE(runCpu(program, feeding) == runCpu(program, {.tokens = kLength, .kv = feeding.kv})) << feeding.chunk;
  }
}

TEST_P(OpSuite, ScansStatesOfEverySize) {
  for (const int keyDim : {64, 100, 256}) {
    const Scan scan{1, random.vector(2, 0.4F, -0.5F), random.vector(2)};
    const Value keys = input(keyDim) * 0.1F;
    const Program program = b.finish(b.deltaRule(input(keyDim), keys, input(2 * 20), input(2), input(2), scan));
    expectNearReference(program, kExact, {.tokens = 40, .chunk = 35, .moveAt = 18});
  }
}

TEST_P(OpSuite, RoutesAmongMoreExpertsThanAWarpHasLanesWithTheSameBitsInEachKernel) {
  for (const int count : {70, 2}) {
    const Value x = input(32);
    const Value router = b.linear(x, weights(count, 32));
    const Program program =
        b.finish(b.experts(x, router, experts(count, 32, 32, DType::kBf16), 2, true, Activation::kSilu));
    expectNearReference(program, kExact, {.tokens = 70});
    EXPECT_TRUE(runCpu(program, {.tokens = 70, .chunk = 1}) == runCpu(program, {.tokens = 70}));
  }
}

}  // namespace
}  // namespace reprise::testing
