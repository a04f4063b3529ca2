#include <gmock/gmock.h>

#include <algorithm>

#include "api/cold_answers.h"
#include "api/watched_generator.h"

namespace reprise::testing {
namespace {

using ::testing::HasSubstr;

std::string adapterFolder(const std::string& name) { return REPRISE_FIXTURES "/adapters/" + name; }

Request with(const std::string& adapter, Request request) {
  request.loraWeightsName = adapter;
  return request;
}

RuntimeConfig twoAdapters() {
  RuntimeConfig config = smallPages(tinyModel("llama"));
  config.loraWeightsMap = {{"a", adapterFolder("llama")}, {"b", adapterFolder("llama_patterns")}};
  return config;
}

TEST(Adapters, GiveTheSameBitsInAMixedBatchAsAlone) {
  LLMInferenceRuntime runtime(twoAdapters());
  ColdAnswers alone(twoAdapters());
  std::vector<Request> requests;
  std::vector<RequestHandle> handles;
  for (const char* name : {"a", "", "b", "a"}) {
    requests.push_back(with(name, fromIds(randomTokens(30, 1), 40)));
    requests.back().numLogprobs = 1024;
    handles.push_back(runtime.submit(requests.back()));
  }
  for (size_t i = 0; i < requests.size(); ++i) alone.expectEqual(requests[i], handles[i].result());
  EXPECT_NE(logprobsOf(handles[0].result()), logprobsOf(handles[1].result()));
  EXPECT_NE(logprobsOf(handles[0].result()), logprobsOf(handles[2].result()));
  ColdAnswers(smallPages(tinyModel("llama"))).expectEqual(requests[1], handles[1].result());
}

TEST(Adapters, HaveTheirRowsSideBySideInAStep) {
  std::vector<AdapterId> widest;
  const auto generator = watchedGenerator(twoAdapters(), [&](const StepInputs& inputs) {
    if (inputs.sequences().size() <= widest.size()) return;
    widest.clear();
    for (const auto& sequence : inputs.sequences()) widest.push_back(inputs.adapterOfRow(sequence.firstRow));
  });
  std::vector<Request> requests;
  for (const char* name : {"a", "b", "a", "b"}) requests.push_back(with(name, fromIds({5, 6}, 4)));
  const std::vector<const Request*> together = {requests.data(), &requests[1], &requests[2], &requests[3]};
  for (const RequestHandle& handle : generator->submitTogether(together, {})) EXPECT_FALSE(handle.result().error);
  EXPECT_THAT(widest, ::testing::ElementsAre(AdapterId{0}, AdapterId{0}, AdapterId{1}, AdapterId{1}));
}

TEST(Adapters, AreKeyedIntoTheCacheByContentAndNotByName) {
  const TempDir folder;
  const auto reusedWith = [&](const std::string& name, const std::string& adapter, const std::string& asked) {
    RuntimeConfig config = smallPages(tinyModel("llama"));
    config.cacheDir = folder.path().string();
    if (!name.empty()) config.loraWeightsMap = {{name, adapterFolder(adapter)}};
    LLMInferenceRuntime runtime(config);
    return ColdAnswers(config).check(runtime, with(asked, fromIds(randomTokens(41, 1), 2))).cache.reusedTokens;
  };
  EXPECT_EQ(reusedWith("", "", ""), 0);
  EXPECT_EQ(reusedWith("a", "llama", ""), 40);
  EXPECT_EQ(reusedWith("a", "llama", "a"), 0);
  EXPECT_EQ(reusedWith("renamed", "llama", "renamed"), 40);
  EXPECT_EQ(reusedWith("a", "llama_patterns", "a"), 0);
}

TEST(Adapters, EachHaveTheirOwnSavedSystemPrompt) {
  const RuntimeConfig config = twoAdapters();
  LLMInferenceRuntime runtime(config.model, "", config.loraWeightsMap);
  const std::string system = "<|im_start|>system\nAnswer in one short sentence.<|im_end|>\n";
  ASSERT_TRUE(runtime.genAndSaveSystemPromptKVCache(system, "a"));
  const auto saved = std::ssize(runtime.listSystemPromptKVCaches().at(0).tokenizedPrompt);

  Request request = greedy(3);
  request.promptText = system + "<|im_start|>user\nHi";
  ColdAnswers cold(config);
  EXPECT_EQ(cold.check(runtime, with("a", request)).cache.reusedTokens, saved);
  EXPECT_EQ(cold.check(runtime, with("b", request)).cache.reusedTokens, 0);
  EXPECT_EQ(cold.check(runtime, request).cache.reusedTokens, 0);

  EXPECT_TRUE(runtime.genAndSaveSystemPromptKVCache(system, "b"));
  EXPECT_EQ(runtime.listSystemPromptKVCaches().size(), 2);
  EXPECT_FALSE(runtime.genAndSaveSystemPromptKVCache(system, "c"));
}

TEST(Adapters, AnUnknownNameFailsItsRequestAndListsTheKnownOnes) {
  LLMInferenceRuntime runtime(twoAdapters());
  const GenerationResult result = runtime.submit(with("c", fromUser("Hi", 1))).result();
  ASSERT_TRUE(result.error);
  EXPECT_EQ(result.error->kind(), ErrorKind::kNotFound);
  EXPECT_THAT(result.error->what(), HasSubstr(R"("c", but the adapters are "a", "b")"));
}

}  // namespace
}  // namespace reprise::testing
