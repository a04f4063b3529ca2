#include <gmock/gmock.h>

#include <cstdlib>
#include <functional>
#include <future>
#include <memory>

#include "api/allocation_counter.h"
#include "api/generator.h"
#include "api/tiny_model.h"
#include "backends/reference/reference_backend.h"
#include "base/system.h"

namespace reprise::testing {
namespace {

int64_t allocationsOnAnotherThread(const std::function<void()>& work) {
  const AllocationCounter counter;
  return std::async(std::launch::async,
                    [&] {
                      const int64_t before = counter.count();
                      work();
                      return counter.count() - before;
                    })
      .get();
}

TEST(AllocationCounter, SeesEachWayToAllocate) {
  struct alignas(128) Wide {};
  EXPECT_EQ(allocationsOnAnotherThread([] {}), 0);
  EXPECT_EQ(allocationsOnAnotherThread([] { std::make_unique<int>(); }), 1);
  EXPECT_EQ(allocationsOnAnotherThread([] { std::make_unique<Wide>(); }), 1);
  void* volatile block = nullptr;
  EXPECT_EQ(allocationsOnAnotherThread([&] { block = std::malloc(8); }), 1);
  EXPECT_EQ(allocationsOnAnotherThread([&] { block = std::realloc(block, 1 << 20); }), 1);
  std::free(block);
}

TEST(AllocationCounter, SeesTheStepsOfABackEndThatAllocates) {
  const RuntimeConfig config{.model = tinyModel("llama"), .context = 32};
  const auto backend = makeReferenceBackend();
  const OpenedModel model = openModel(config);
  Generator generator(model, *backend, planMemory(model, *backend, config));
  const AllocationCounter counter;
  generator.submit(fromIds({5}, 10)).result();
  EXPECT_GE(counter.count(), 10);
}

// Between them, these take every path of the sampler and the text stream.
LLMGenerationRequest variedBatch() {
  LLMGenerationRequest batch;
  batch.samplingSeed = 1;
  batch.stopStrings = {"a stop string that is too long for a small-string buffer", "e\u00E9\u00E9\u00E9"};
  batch.requests.assign(6, fromUser("Hello", 90));
  for (int i = 1; i < 6; ++i) batch.requests[i].temperature = 1;
  for (int i = 2; i < 6; ++i) batch.requests[i].topK = 0;
  batch.requests[2].topP = 1;
  batch.requests[3].topP = 0.8F;
  batch.requests[3].minP = 0.01F;
  batch.requests[4].repetitionPenalty = 1.3F;
  batch.requests[4].frequencyPenalty = 0.5F;
  batch.requests[4].maxGenerateLength = 280;
  batch.requests[5].logitBias = {{idOf('a'), 100}};
  batch.requests[5].stopStrings = {std::string(70, 'a')};
  return batch;
}

// The count covers a whole batch and the runtime's very first decode, so that nothing can hide in a warm-up.
TEST(Steps, AllocateNothingOnTheEnginesThreadOrTheWorkers) {
  const std::vector<RuntimeConfig> configs = {
      {.model = tinyModel("llama"), .weights = WeightPrecision::kQ4},
      {.model = tinyModel("qwen3"), .kv = KvPrecision::kQ8},
      {.model = tinyModel("qwen3_moe")},
      {.model = tinyModel("gpt2"), .weights = WeightPrecision::kStored, .kv = KvPrecision::kF32},
  };
  int64_t preemptions = 0;
  for (RuntimeConfig config : configs) {
    config.threads = 2;
    config.pageSize = 4;
    config.cachePages = 80;
    LLMInferenceRuntime runtime(config);
    // One token shows that the threads are up: a sanitizer allocates as each one starts.
    runtime.submit(fromIds({5}, 1)).result();
    LLMGenerationResponse response;
    const AllocationCounter counter;
    ASSERT_TRUE(runtime.handleRequest(variedBatch(), response));
    EXPECT_EQ(counter.count(), 0) << config.model;
    EXPECT_EQ(response.outputIds[4].size(), 280);
    preemptions += runtime.getGenerationMetrics().preemptions;
  }
  EXPECT_GT(preemptions, 0);
}

TEST(Memory, IsNotTakenForTokensThatNeverCome) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer's own memory hides ours";
#endif
  const uint64_t before = residentBytes();
  // Were they touched, the pages would take over 200 MB, and each request's log-probabilities more.
  LLMInferenceRuntime runtime(
      RuntimeConfig{.model = tinyModel("llama"), .memoryBytes = kAmpleMemory, .context = 500'000});
  Request request = fromUser("Hi", 500'000);
  request.numLogprobs = 100;
  request.logitBias = {{idOf('a'), 100}};
  request.stopStrings = {"aaaa"};
  std::vector<RequestHandle> handles;
  for (int i = 0; i < 16; ++i) handles.push_back(runtime.submit(request));
  for (const RequestHandle& handle : handles) EXPECT_EQ(handle.result().finishReason, FinishReason::kStopWords);
  EXPECT_LT(residentBytes(), before + (24 << 20));
}

}  // namespace
}  // namespace reprise::testing
