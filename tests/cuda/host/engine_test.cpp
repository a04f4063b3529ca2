#include <gmock/gmock.h>

#include "api/image_requests.h"
#include "backends/cuda/runtime.h"
#include "cuda/host/gpu_model.h"
#include "device/script.h"

namespace reprise::testing {
namespace {

class Replay : public ::testing::TestWithParam<std::string> {};

TEST_P(Replay, EqualsEagerStepsOnRaggedChangingBatchesWithMixedAdapters) {
  std::vector<std::string> adapters = {GetParam()};
  if (GetParam() == "llama") adapters.emplace_back("llama_patterns");
  const Program program = tinyProgram(GetParam(), Precision::kQ8, adapters);
  const std::vector<float> eager = raggedLogits(*gpuBackend(false), program, KvType::kF16);
  EXPECT_EQ(largestDifference(raggedLogits(*gpuBackend(), program, KvType::kF16), eager), 0);
}

INSTANTIATE_TEST_SUITE_P(Graphs, Replay, ::testing::Values("llama", "gemma3", "lfm2_moe", "qwen3_5"),
                         [](const auto& tested) { return tested.param; });

void expectTheCpusAnswer(RuntimeConfig config, const Request& request) {
  config.weights = WeightPrecision::kStored;
  config.kv = KvPrecision::kF32;
  const GenerationResult gpu = LLMInferenceRuntime(config).submit(request).result();
  ASSERT_FALSE(gpu.error) << gpu.error->what();
  config.device = Device::kCpu;
  const GenerationResult cpu = LLMInferenceRuntime(config).submit(request).result();
  EXPECT_EQ(gpu.outputIds, cpu.outputIds);
  EXPECT_LT(largestDifference(logprobsOf(gpu), logprobsOf(cpu)), 1e-3);
}

TEST(GpuEngine, GivesTheCpusAnswer) { expectTheCpusAnswer(onGpu("qwen3"), fromIds(randomTokens(19, 1), 8)); }

class GpuVision : public ::testing::TestWithParam<std::string> {};

TEST_P(GpuVision, GivesTheCpusAnswerAboutAnImage) {
  RuntimeConfig config = onGpu("llama");
  config.model = visionModel(GetParam());
  config.context = 128;
  config.imageMaxTokens = 12;
  expectTheCpusAnswer(config, fromParts({picture(), text("What?")}, 3));
}

// One of each kind of encoder.
INSTANTIATE_TEST_SUITE_P(Tiny, GpuVision, ::testing::Values("smolvlm", "qwen3_vl"),
                         [](const auto& tested) { return tested.param; });

// The second request brings its logits to the host, and the third does so only for its scores.
TEST(GpuEngine, SamplesAlikeWhateverTheBatchMatesTheGraphsAndTheDrafts) {
  LLMGenerationRequest batch;
  for (int i = 0; i < 3; ++i) batch.requests.push_back(sampled(randomTokens(3 + 4 * i, i), 9, i));
  batch.requests[1].repetitionPenalty = 1.1F;
  batch.requests[2].numLogprobs = 30;

  RuntimeConfig config = onGpu("llama");
  config.graphs = false;
  LLMInferenceRuntime alone(config);
  config.graphs = true;
  config.draft = config.model;
  config.draftTokens = 2;
  LLMInferenceRuntime together(config);
  ASSERT_TRUE(together.captureDecodingCUDAGraph());
  LLMGenerationResponse response;
  ASSERT_TRUE(together.handleRequest(batch, response));
  for (size_t i = 0; i < batch.requests.size(); ++i) {
    expectSameAnswer({.outputIds = response.outputIds[i], .logprobs = response.logprobs[i]},
                     alone.submit(batch.requests[i]).result());
    // The model drafts for itself, on the host, which must draw as the device does.
    EXPECT_GT(response.speculationReports[i].drafted, 3);
    EXPECT_EQ(response.speculationReports[i].accepted, response.speculationReports[i].drafted);
  }
  batch.requests[2].numLogprobs = 0;
  EXPECT_EQ(alone.submit(batch.requests[2]).result().outputIds, response.outputIds[2]);
}

// The second model is a hybrid, whose state is rewound after a wrong guess.
TEST(GpuEngine, VerifiesTheGuessesOfADraftHead) {
  for (const auto& [model, head] :
       {std::pair("llama", REPRISE_FIXTURES "/heads/eagle_speculators"), {"../heads/mtp_dense", "mtp"}}) {
    SCOPED_TRACE(head);
    RuntimeConfig config = onGpu(model);
    const Request request = fromIds(randomTokens(9, 1), 6);
    const GenerationResult plain = LLMInferenceRuntime(config).submit(request).result();
    config.draft = head;
    config.draftTokens = 2;
    const GenerationResult drafted = LLMInferenceRuntime(config).submit(request).result();
    EXPECT_GT(drafted.speculation.drafted, 0);
    expectSameAnswer(drafted, plain);
  }
}

class GpuCache : public ::testing::TestWithParam<std::string> {};

TEST_P(GpuCache, ChangesNoBitFromMemoryOrFromDisk) {
  const TempDir folder;
  RuntimeConfig config = onGpu(GetParam());
  config.cacheDir = folder.path().string();
  const Request request = fromIds(randomTokens(22, 1), 4);
  GenerationResult cold;
  {
    LLMInferenceRuntime runtime(config);
    cold = runtime.submit(request).result();
    const GenerationResult warm = runtime.submit(request).result();
    EXPECT_EQ(cold.cache.reusedTokens, 0);
    EXPECT_GE(warm.cache.reusedTokens, 16);
    expectSameAnswer(warm, cold);
  }
  const GenerationResult restored = LLMInferenceRuntime(config).submit(request).result();
  EXPECT_GE(restored.cache.reusedTokens, 16);
  expectSameAnswer(restored, cold);

  config.device = Device::kCpu;
  EXPECT_EQ(LLMInferenceRuntime(config).submit(request).result().cache.reusedTokens, 0);
}

INSTANTIATE_TEST_SUITE_P(Reuse, GpuCache, ::testing::Values("llama", "gemma3", "granitemoehybrid"),
                         [](const auto& tested) { return tested.param; });

class TwoGpus : public ::testing::Test {
 protected:
  void SetUp() override {
    if (cuda::deviceCount() < 2) GTEST_SKIP() << "this machine has one GPU";
  }
};

TEST_F(TwoGpus, MatchOneAndReplayWhatTheyComputeEagerly) {
  const Program program = tinyProgram("llama", Precision::kStored, {"llama"});
  const std::vector<float> eager = raggedLogits(*gpuBackend(false, 2), program);
  EXPECT_LT(largestDifference(eager, raggedLogits(*gpuBackend(false), program)), 1e-4);
  EXPECT_EQ(largestDifference(raggedLogits(*gpuBackend(true, 2), program), eager), 0);
}

TEST_F(TwoGpus, AbandonAStepBothOrNeither) { EXPECT_EQ(questionsOfALateAbandonment(*gpuBackend(false, 2)), 1); }

TEST_F(TwoGpus, SampleAndReuseStateFromDisk) {
  const TempDir folder;
  RuntimeConfig config = onGpu("qwen3");
  config.tensorParallel = 2;
  config.cacheDir = folder.path().string();
  const Request request = sampled(randomTokens(14, 1), 5, 1);
  const GenerationResult cold = LLMInferenceRuntime(config).submit(request).result();
  LLMInferenceRuntime runtime(config);
  EXPECT_TRUE(runtime.captureDecodingCUDAGraph());
  const GenerationResult warm = runtime.submit(request).result();
  EXPECT_GE(warm.cache.reusedTokens, 12);
  expectSameAnswer(warm, cold);
}

}  // namespace
}  // namespace reprise::testing
