#include <gmock/gmock.h>

#include <functional>

#include "api/cold_answers.h"
#include "support/expect_error.h"

namespace reprise::testing {
namespace {

using ::testing::IsEmpty;

CacheReport reportOf(LLMInferenceRuntime& runtime, const Request& request) {
  const GenerationResult result = runtime.submit(request).result();
  EXPECT_FALSE(result.error);
  return result.cache;
}

TEST(CacheRoot, HitsForACopiedModelAndMissesForAnyChangeOfState) {
  const TempDir folder;
  const EditedModel copy("llama");
  const auto reusedWith = [&](const std::function<void(RuntimeConfig&)>& change) {
    RuntimeConfig config = smallPages(copy.path());
    config.cacheDir = folder.path().string();
    change(config);
    LLMInferenceRuntime runtime(config);
    return ColdAnswers(config).check(runtime, fromIds(randomTokens(41, 1), 1)).cache.reusedTokens;
  };
  const auto nothing = [](RuntimeConfig& /*config*/) {};
  EXPECT_EQ(reusedWith([](RuntimeConfig& c) { c.model = tinyModel("llama"); }), 0);
  EXPECT_EQ(reusedWith(nothing), 40);
  EXPECT_EQ(reusedWith([](RuntimeConfig& c) { c.threads = c.prefillChunk = c.maxBatch = 2; }), 40);

  EXPECT_EQ(reusedWith([](RuntimeConfig& c) { c.weights = WeightPrecision::kQ4; }), 0);
  EXPECT_EQ(reusedWith([](RuntimeConfig& c) { c.kv = KvPrecision::kF32; }), 0);
  EXPECT_EQ(reusedWith([](RuntimeConfig& c) { c.pageSize = 8; }), 0);
  EXPECT_EQ(reusedWith([](RuntimeConfig& c) { c.window = 12; }), 0);
  EXPECT_EQ(reusedWith([](RuntimeConfig& c) { c.window = 12, c.sinkTokens = 2; }), 0);

  std::string weights = copy.read("model.safetensors");
  weights[weights.size() - 4] ^= 1;
  copy.write("model.safetensors", weights);
  EXPECT_EQ(reusedWith(nothing), 0);
  copy.replace("config.json", "\"rms_norm_eps\": ", "\"rms_norm_eps\": 0.5, \"was\": ");
  EXPECT_EQ(reusedWith(nothing), 0);
  EXPECT_EQ(reusedWith(nothing), 40);
}

class CacheKeys : public ::testing::Test {
 protected:
  LLMInferenceRuntime runtime{smallPages(tinyModel("llama"))};
  const Request plain = fromIds(randomTokens(30, 1), 6);
};

TEST_F(CacheKeys, TellNothingOfAnotherSalt) {
  reportOf(runtime, plain);
  Request salted = plain;
  salted.cacheSalt = "tenant";
  const CacheReport report = reportOf(runtime, salted);
  EXPECT_EQ(report.matchedTokens, 0);
  EXPECT_EQ(report.reason, "new text");
  EXPECT_EQ(reportOf(runtime, salted).reusedTokens, 29);
}

TEST_F(CacheKeys, BypassNeitherPublishesNorReads) {
  Request bypassing = plain;
  bypassing.contextCacheLookupPolicy = ContextCacheLookupPolicy::kBypass;
  reportOf(runtime, bypassing);
  EXPECT_EQ(reportOf(runtime, plain).reusedTokens, 0);
  const CacheReport report = reportOf(runtime, bypassing);
  EXPECT_EQ(report.reusedTokens, 0);
  EXPECT_EQ(report.reason, "bypass");
}

TEST_F(CacheKeys, PrefillStateOnlyLeavesTheAnswerOut) {
  Request request = plain;
  request.contextCacheCommitPolicy = ContextCacheCommitPolicy::kPrefillStateOnly;
  const Tokens answer = runtime.submit(request).result().outputIds;
  EXPECT_EQ(reportOf(runtime, fromIds(plain.promptTokenIds + answer, 1)).reusedTokens, 30);
}

TEST_F(CacheKeys, SayWhereAPromptDiverged) {
  reportOf(runtime, plain);
  const CacheReport report = reportOf(runtime, fromIds(firstOf(plain.promptTokenIds, 18) + Tokens(5, 299), 1));
  EXPECT_EQ(report.reusedTokens, 18);
  EXPECT_EQ(report.reason, "prompt diverged at token 18");
}

TEST(BlockReuseConfig, IsCheckedBeforeTheModelIsOpened) {
  const RuntimeConfig config{.model = "./nowhere", .blockReuseConfig = {.maxNumTurns = 0}};
  EXPECT_THAT([&] { LLMInferenceRuntime{config}; }, failsWith(ErrorKind::kInvalidInput, "max_num_turns"));
}

class SavedSystemPrompt : public ::testing::Test {
 protected:
  static RuntimeConfig tightPool() {
    RuntimeConfig config = smallPages(tinyModel("llama"));
    config.context = 0;
    config.cachePages = 32;
    return config;
  }
  static Request underSystemPrompt() {
    Request request = fromUser("Hi", 2);
    request.messages.insert(request.messages.begin(), {"system", {{"text", "Be brief and kind."}}});
    return request;
  }
  // Enough to evict all that is not pinned, even what has been hit before.
  void flood() {
    for (int i = 0; i < 40; ++i) reportOf(runtime, fromIds(randomTokens(80, i / 2), 1));
  }

  const std::string text = "<|im_start|>system\nBe brief and kind.<|im_end|>\n";
  LLMInferenceRuntime runtime{tightPool()};
};

TEST_F(SavedSystemPrompt, IsComputedOnceAndPinnedUntilItIsReleased) {
  ASSERT_TRUE(runtime.genAndSaveSystemPromptKVCache(text, "", nullptr));
  ASSERT_TRUE(runtime.genAndSaveSystemPromptKVCache(text, "", nullptr));
  const std::vector<SystemPromptKVCache> saved = runtime.listSystemPromptKVCaches();
  ASSERT_EQ(saved.size(), 1);
  EXPECT_EQ(saved[0].systemPrompt, text);
  EXPECT_EQ(saved[0].tokenizedPrompt.front(), kTurnStart);
  EXPECT_GT(saved[0].kvCacheContent.bytes, 0);
  const int64_t length = std::ssize(saved[0].tokenizedPrompt);
  EXPECT_EQ(runtime.getPrefillMetrics().computedTokens, length);

  flood();
  EXPECT_EQ(reportOf(runtime, underSystemPrompt()).reusedTokens, length);
  EXPECT_TRUE(runtime.releaseSystemPromptKVCache(saved[0]));
  EXPECT_FALSE(runtime.releaseSystemPromptKVCache(saved[0]));
  EXPECT_THAT(runtime.listSystemPromptKVCaches(), IsEmpty());
  reportOf(runtime, fromIds(randomTokens(127, 99), 1));
  EXPECT_EQ(reportOf(runtime, underSystemPrompt()).reusedTokens, 0);
}

TEST_F(SavedSystemPrompt, ComesFromARequestThatAsksForIt) {
  Request request = underSystemPrompt();
  request.saveSystemPromptKVCache = true;
  const GenerationResult result = ColdAnswers(tightPool()).check(runtime, request);
  EXPECT_EQ(runtime.getPrefillMetrics().computedTokens, result.inputTokenCount);
  const std::vector<SystemPromptKVCache> saved = runtime.listSystemPromptKVCaches();
  ASSERT_EQ(saved.size(), 1);
  EXPECT_EQ(saved[0].systemPrompt, text);
  flood();
  EXPECT_GE(reportOf(runtime, underSystemPrompt()).reusedTokens, std::ssize(saved[0].tokenizedPrompt));
}

TEST_F(SavedSystemPrompt, NeverCrowdsOutTheRequestsThatAskForIt) {
  for (char name = 'a'; name <= 'z'; ++name) {
    Request request = underSystemPrompt();
    request.messages[0].contents[0].content.insert(0, 1, name);
    request.saveSystemPromptKVCache = true;
    reportOf(runtime, request);
  }
  EXPECT_THAT(runtime.listSystemPromptKVCaches(), ::testing::Not(IsEmpty()));
}

TEST_F(SavedSystemPrompt, IsRefusedWhereItCannotBeKept) {
  EXPECT_FALSE(runtime.genAndSaveSystemPromptKVCache(""));
  EXPECT_FALSE(runtime.genAndSaveSystemPromptKVCache(text, "pirate"));
  EXPECT_FALSE(runtime.genAndSaveSystemPromptKVCache(std::string(2000, '~')));
  EXPECT_THAT(runtime.listSystemPromptKVCaches(), IsEmpty());
  RuntimeConfig config = tightPool();
  config.blockReuseConfig.enableReuse = false;
  EXPECT_FALSE(LLMInferenceRuntime(config).genAndSaveSystemPromptKVCache(text));
}

}  // namespace
}  // namespace reprise::testing
