#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <thread>

#include "api/allocation_counter.h"
#include "api/generator.h"
#include "api/speculation_letters.h"
#include "api/tiny_model.h"
#include "api/watched_generator.h"
#include "backends/reference/reference_backend.h"
#include "base/system.h"
#include "cache/disk_store.h"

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
  Generator generator(model, *backend, config, planMemory(model, *backend, config));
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

// Counts from the start of each step that only decodes to the start of the next, if the same sequences go on in it.
// That includes the runtime's very first decode, so that nothing can hide in a warm-up.
struct DecodeWatcher {
  void see(const StepInputs& inputs) {
    const auto goesOn = [](int32_t before, int32_t now) { return now == before + 1; };
    if (std::ranges::equal(positions, inputs.positions(), goesOn)) {
      stepsThatAllocate += counter.count() > countBefore ? 1 : 0;
      ++steps;
    }
    positions.clear();
    if (std::ssize(inputs.sequences()) == inputs.rows()) {
      positions.assign(inputs.positions().begin(), inputs.positions().end());
    }
    countBefore = counter.count();
  }

  const AllocationCounter counter;
  std::vector<int32_t> positions;
  int64_t countBefore = 0;
  int stepsThatAllocate = 0;
  int steps = 0;
};

// Returns the count of pre-emptions.
int64_t checkAllocations(RuntimeConfig config, bool withDisk) {
  const TempDir folder;
  if (withDisk) config.cacheDir = folder.path().string();
  const LLMGenerationRequest batch = variedBatch();
  std::vector<const Request*> requests;
  requests.reserve(batch.requests.size());
  for (const Request& request : batch.requests) requests.push_back(&request);
  DecodeWatcher watcher;
  const auto generator = watchedGenerator(config, [&](const StepInputs& inputs) { watcher.see(inputs); });
  // The disk's writer lists its folder before the first write, on a thread that is counted too.
  if (withDisk) generator->submit(fromIds(Tokens(8, 5), 1)).result();
  while (withDisk && listDiskStore(folder.path()).entries == 0) std::this_thread::yield();
  for (const RequestHandle& handle : generator->submitTogether(requests, batch)) EXPECT_FALSE(handle.result().error);
  // Planning allocates. A request that waits for pages is planned again after another ends or is pre-empted.
  const int64_t preemptions = generator->metrics().generation.preemptions;
  const int64_t plannings = config.cachePages > 0 ? preemptions + std::ssize(requests) : 0;
  EXPECT_LE(watcher.stepsThatAllocate, plannings) << config.model << " with " << config.cachePages << " pages";
  EXPECT_LT(plannings, watcher.steps / 8) << "so many would hide an allocation for each page";
  EXPECT_GT(watcher.steps, 250) << config.model;
  return preemptions;
}

TEST(DecodeSteps, AllocateNothingOnTheEnginesThreadOrTheWorkers) {
  int64_t preemptions = 0;
  int variant = 0;
  for (const std::string& family : tinyFamilies()) {
    ++variant;
    RuntimeConfig config{.model = tinyModel(family),
                         .weights = static_cast<WeightPrecision>(variant % 4),
                         .kv = static_cast<KvPrecision>(variant % 3),
                         .threads = 2,
                         .pageSize = 4,
                         .draft = "none"};
    checkAllocations(config, variant % 2 == 0);
    config.cachePages = 80;
    preemptions += checkAllocations(config, variant % 2 == 0);
  }
  EXPECT_GT(preemptions, 0);
}

// Counts over the middle of two answers, from one step of the model or its drafter to another.
void checkAllocationsWhileDrafting(const std::string& model, const std::string& draft) {
  const AllocationCounter counter;
  std::optional<int64_t> first;
  int64_t last = 0;
  const RuntimeConfig config{.model = model, .threads = 2, .pageSize = 4, .draft = draft, .draftTokens = 3};
  const auto generator = watchedGenerator(config, [&](const StepInputs& inputs) {
    const int position = std::ranges::max(inputs.positions());
    if (position < 20 || position > 100) return;
    last = counter.count();
    first = first.value_or(last);
  });
  Request request = fromIds(Tokens(9, 5), 120);
  for (const int32_t token : favouredTokens(config)) request.logitBias[token] = 100;
  request.temperature = 4;
  request.presencePenalty = 0.1F;
  request.samplingSeed = 1;
  const std::vector<const Request*> requests = {&request, &request};
  for (const RequestHandle& handle : generator->submitTogether(requests, {})) {
    const SpeculationReport report = handle.result().speculation;
    EXPECT_GT(report.accepted, 10) << draft;
    EXPECT_GT(report.drafted, report.accepted) << draft;
  }
  EXPECT_EQ(first, last) << draft << " for " << model;
}

TEST(DecodeSteps, AllocateNothingWithAnyDrafter) {
  for (const std::string& model : {tinyModel("llama"), tinyModel("gemma3"), tinyModel("qwen3_5")}) {
    checkAllocationsWhileDrafting(model, "ngram");
    checkAllocationsWhileDrafting(model, tinyModel("lfm2"));
    checkAllocationsWhileDrafting(model, REPRISE_FIXTURES "/heads/eagle_speculators");
  }
  checkAllocationsWhileDrafting(REPRISE_FIXTURES "/heads/mtp_dense", "mtp");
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
