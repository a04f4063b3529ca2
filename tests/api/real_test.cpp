#include <gmock/gmock.h>

#include <cstdlib>
#include <iostream>

#include "api/generator.h"
#include "api/tiny_model.h"
#include "base/system.h"
#include "support/real_model.h"

namespace reprise::testing {
namespace {

TEST(RealChat, AnswersAQuestionAndEndsItsTurn) {
  REPRISE_REAL_MODEL(folder, kRealChatModel);
  LLMInferenceRuntime runtime(folder.string());
  Request request = fromUser("What is the capital of France? Answer in one sentence.", 100);
  request.ignoreEos = false;
  const GenerationResult result = runtime.submit(request).result();
  EXPECT_THAT(result.outputText, ::testing::HasSubstr("Paris"));
  EXPECT_THAT(result.outputText, ::testing::Not(::testing::HasSubstr("<|")));
  EXPECT_EQ(result.finishReason, FinishReason::kEndId);
}

// Fills every page and every row of a step, under a limit just above the least that the model can run in.
[[noreturn]] void exitWithWhetherTheLimitHeld(const std::filesystem::path& folder) {
  RuntimeConfig config{.model = folder.string(), .memoryBytes = 1, .maxBatch = 4};
  const auto backend = makeBackend(config);
  const OpenedModel model = openModel(config);
  config.memoryBytes = planMemory(model, *backend, config).total() + (2 << 20);
  const MemoryPlan plan = planMemory(model, *backend, config);
  Generator generator(model, *backend, config, plan);

  std::vector<RequestHandle> handles;
  for (const int length : {plan.limits.context - 4, 5, 5, 5, 5}) {
    Request request = fromIds(Tokens(length, 100), 4);
    request.temperature = 100;
    request.topK = 0;
    request.topP = 0.99F;
    request.repetitionPenalty = 1.1F;
    handles.push_back(generator.submit(request));
  }
  bool answered = true;
  for (const RequestHandle& handle : handles) answered &= handle.result().outputIds.size() == 4;
  std::cerr << "peak " << peakResidentBytes() << " of " << config.memoryBytes << ", answered " << answered << '\n';
  std::_Exit(answered && peakResidentBytes() <= config.memoryBytes ? 0 : 1);
}

TEST(RealMemory, StaysUnderTheLimit) {
  REPRISE_REAL_MODEL(folder, kRealChatModel);
  // This style starts the program afresh, so the peak is that of this test alone.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exitWithWhetherTheLimitHeld(folder), ::testing::ExitedWithCode(0), "peak");
}

}  // namespace
}  // namespace reprise::testing
