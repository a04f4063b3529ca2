#include <gmock/gmock.h>

#include "api/cold_answers.h"
#include "backends/cpu/cpu_backend.h"
#include "backends/reference/reference_backend.h"
#include "device/device.h"
#include "device/script.h"
#include "device/self_check.h"
#include "program/builder.h"
#include "program/split.h"
#include "support/expect_error.h"
#include "support/random_weights.h"

namespace reprise::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr float kBar = 1e-4F;

std::unique_ptr<Backend> cpuRanks(int ranks) {
  return makeBackend({.threads = ranks, .device = Device::kCpu, .tensorParallel = ranks});
}

class DenseFamily : public ::testing::TestWithParam<std::string> {};

TEST_P(DenseFamily, MatchesOneRankOnTwo) {
  const Program program = tinyProgram(GetParam(), Precision::kStored, {GetParam()});
  const ProgramSplit split(program, 2);
  ASSERT_EQ(split.obstacle(), "");
  EXPECT_EQ(2 * split.partOf(1).program.states.front().kvHeads, program.states.front().kvHeads);
  EXPECT_LT(largestDifference(raggedLogits(*cpuRanks(2), program), raggedLogits(*cpuRanks(1), program)), kBar);
}

INSTANTIATE_TEST_SUITE_P(TensorParallel, DenseFamily,
                         ::testing::Values("llama", "qwen2", "qwen3", "gemma3", "gemma4", "gpt2"),
                         [](const auto& tested) { return tested.param; });

// One layer with two query heads to a key head, and 5 blocks of feed-forward columns.
Program unevenLayer(RandomWeights& random, DType type, int kvHeads = 3) {
  Builder b(Precision::kStored);
  const auto weights = [&](int rows, Value x) {
    return LinearWeights{random.matrix(rows, x.width, type), random.vector(rows)};
  };
  const auto linear = [&](Value x, int rows) { return b.linear(x, weights(rows, x)); };
  const int block = std::max(infoOf(type).blockSize, 32);
  Value x = b.embedTokens(random.exactRows(50, block));
  // As a GGUF of Llama stores its queries.
  const Value queries = b.linear(x, {random.matrix(2 * kvHeads * 128, block, type).withPairsSeparated(128)});
  const Value keys = linear(x, kvHeads * 128);
  const Value values = linear(x, kvHeads * 128);
  x = x + linear(b.attention(queries, keys, values, {128, 0.1F}), block);
  x = x + linear(b.gatedLinear(x, weights(5 * block, x), weights(5 * block, x), Activation::kSilu), block);
  return b.finish(b.linear(x, {random.matrix(50, block)}));
}

// The input widths of the products that are summed.
std::vector<int> cutWidths(const Program& part) {
  std::vector<int> widths;
  for (size_t op = 1; op < part.ops.size(); ++op) {
    if (std::holds_alternative<AllReduceOp>(part.ops[op]))
      widths.push_back(part[std::get<LinearOp>(part.ops[op - 1]).in].width);
  }
  return widths;
}

TEST(TensorParallel, DealsOutWholeHeadsAndWholeBlocks) {
  RandomWeights random;
  const Program program = unevenLayer(random, DType::kQ4K);
  const ProgramSplit split(program, 2);
  EXPECT_THAT(cutWidths(split.partOf(0).program), ElementsAre(256, 2 * 256));
  EXPECT_THAT(cutWidths(split.partOf(1).program), ElementsAre(2 * 256, 3 * 256));
}

TEST(TensorParallel, MatchesOneRankOnUnevenShares) {
  RandomWeights random;
  const Program program = unevenLayer(random, DType::kF32);
  const std::vector<float> whole = raggedLogits(*cpuRanks(1), program);
  for (const int ranks : {2, 3, 4}) EXPECT_LT(largestDifference(raggedLogits(*cpuRanks(ranks), program), whole), kBar);
}

// With a single sum, no rounding of it can change a later 8-bit activation, so the bar holds for quantised weights too.
TEST(TensorParallel, MatchesOneRankOnQuantisedBlocks) {
  for (const DType type : {DType::kQ80, DType::kQ40, DType::kQ4K, DType::kQ6K}) {
    RandomWeights random;
    const Program program = unevenLayer(random, type, 1);
    EXPECT_LT(largestDifference(raggedLogits(*cpuRanks(2), program), raggedLogits(*cpuRanks(1), program)), kBar);
  }
}

TEST(TensorParallel, KeepsWholeAnAttentionWithFewerKeyHeadsThanRanks) {
  RandomWeights random;
  const Program program = unevenLayer(random, DType::kQ80, 1);
  const Program part = ProgramSplit(program, 2).partOf(1).program;
  EXPECT_THAT(cutWidths(part), ElementsAre(3 * 32));
  EXPECT_EQ(part.states.front().kvHeads, 1);
}

TEST(TensorParallel, GivesEachOpOfTheWholeProgramItsTime) {
  const Program program = tinyProgram("llama", Precision::kStored);
  std::vector<double> seconds(program.ops.size());
  Script(*cpuRanks(2), program).step({{0, 5}}, seconds);
  EXPECT_THAT(seconds, ::testing::Each(::testing::Gt(0)));
}

// A rank that stopped on its own would leave the other waiting at its first sum.
TEST(TensorParallel, AbandonsAStepOnAllRanksOrOnNone) { EXPECT_EQ(questionsOfALateAbandonment(*cpuRanks(2)), 1); }

TEST(TensorParallel, RefusesOtherFamiliesByName) {
  const auto loading = [](const char* family, int ranks = 2) {
    return [=] { LLMInferenceRuntime({.model = tinyModel(family), .device = Device::kCpu, .tensorParallel = ranks}); };
  };
  EXPECT_THAT(loading("qwen3_moe"), failsWith(ErrorKind::kUnsupported, "--tensor-parallel", "Qwen3-MoE", "experts"));
  EXPECT_THAT(loading("lfm2"), failsWith(ErrorKind::kUnsupported, "LFM2", "recurrent"));
  EXPECT_THAT(loading("llama", 6), failsWith(ErrorKind::kUnsupported, "Llama", "too few", "6 ranks"));
  EXPECT_THAT(loading("llama", 17), failsWith(ErrorKind::kInvalidInput, "--tensor-parallel", "16"));
}

TEST(TensorParallel, RunsWholeWhatItCannotSplit) {
  const Program program = tinyProgram("mamba2", Precision::kStored);
  EXPECT_EQ(raggedLogits(*cpuRanks(2), program), raggedLogits(*cpuRanks(1), program));
}

TEST(TensorParallel, ReusesStateFromTheDiskOnlyWithAsManyRanks) {
  const TempDir folder;
  const Request request = fromIds(randomTokens(41, 1), 12);
  const auto answer = [&](int ranks, const std::string& draft) {
    RuntimeConfig config = smallPages(tinyModel("gemma3"));
    config.weights = WeightPrecision::kStored;
    config.cacheDir = folder.path().string();
    config.device = Device::kCpu;
    config.tensorParallel = ranks;
    config.draft = draft;
    config.draftTokens = draft == "none" ? 0 : 3;
    return LLMInferenceRuntime(config).submit(request).result();
  };
  const GenerationResult cold = answer(2, "none");
  const GenerationResult warm = answer(2, tinyModel("gemma3"));
  EXPECT_EQ(cold.cache.reusedTokens, 0);
  EXPECT_GE(warm.cache.reusedTokens, 36);
  EXPECT_GT(warm.speculation.accepted, 0);
  EXPECT_EQ(logprobsOf(warm), logprobsOf(cold));
  EXPECT_EQ(answer(1, "none").cache.reusedTokens, 0);
  EXPECT_THAT(cpuRanks(2)->numerics(), HasSubstr("2 ranks"));
}

TEST(SelfCheck, LeavesRoomForAnotherBackEndsRounding) {
  EXPECT_NO_THROW(requireAgreement(*makeReferenceBackend(), *makeCpuBackend({.threads = 1})));
}

TEST(Graphs, AreNotCapturedOnTheCpuWhichDecodesAllTheSame) {
  LLMInferenceRuntime runtime({.model = tinyModel("llama"), .device = Device::kCpu});
  EXPECT_FALSE(runtime.captureDecodingCUDAGraph());
  EXPECT_EQ(runtime.submit(fromIds({5, 6}, 4)).result().outputIds.size(), 4);
}

}  // namespace
}  // namespace reprise::testing
