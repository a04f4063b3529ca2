#include "reprise/runtime.h"

#include <gmock/gmock.h>

#include <future>
#include <nlohmann/json.hpp>

#include "api/tiny_model.h"
#include "base/files.h"
#include "base/utf8.h"
#include "formats/json.h"
#include "formats/matrix.h"
#include "formats/safetensors.h"
#include "support/expect_error.h"

namespace reprise::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class RuntimeTest : public ::testing::Test {
 protected:
  GenerationResult run(const Request& request) { return runtime.submit(request).result(); }

  LLMInferenceRuntime runtime{tinyModel("llama")};
};

TEST(Runtime, ReportsTheLogProbabilitiesOfTransformers) {
  const std::string reference = tinyModel("reference/qwen3");
  Request request = fromIds(readJsonFile(reference + "/expected.json")["tokens"].get<Tokens>(), 1);
  request.numLogprobs = 311;
  const std::vector<float> rows =
      Matrix(readSafetensors(reference + "/expected.safetensors").tensors.at("main")).readAll();
  const std::vector<float> expected(rows.end() - 311, rows.end());

  LLMInferenceRuntime runtime(
      RuntimeConfig{.model = tinyModel("qwen3"), .weights = WeightPrecision::kStored, .kv = KvPrecision::kF32});
  const GenerationResult result = runtime.submit(request).result();
  EXPECT_THAT(result.outputIds, ElementsAre(std::ranges::max_element(expected) - expected.begin()));
  ASSERT_EQ(result.logprobs.at(0).size(), 311);
  for (const LogprobEntry& entry : result.logprobs[0]) {
    EXPECT_NEAR(entry.logprob, expected.at(entry.tokenId), 1e-3);
    EXPECT_EQ(entry.piece == "A", entry.tokenId == idOf('A'));
  }
}

TEST_F(RuntimeTest, StreamsChunksThatAddUpToTheResult) {
  RequestHandle handle = runtime.submit(fromUser("Hello", 200));
  GenerationResult joined;
  while (joined.finishReason == FinishReason::kNotFinished) {
    const StreamChunk chunk = handle.next();
    EXPECT_EQ(validUtf8Prefix(chunk.text), chunk.text.size());
    joined.outputText += chunk.text;
    joined.outputIds.insert(joined.outputIds.end(), chunk.tokenIds.begin(), chunk.tokenIds.end());
    joined.logprobs.insert(joined.logprobs.end(), chunk.logprobs.begin(), chunk.logprobs.end());
    joined.finishReason = chunk.finishReason;
  }
  const GenerationResult result = handle.result();
  EXPECT_EQ(result.outputIds.size(), 200);
  EXPECT_EQ(joined.outputIds, result.outputIds);
  EXPECT_EQ(joined.outputText, result.outputText);
  EXPECT_EQ(logprobsOf(joined), logprobsOf(result));
  EXPECT_THAT(handle.next().tokenIds, ElementsAre());
  EXPECT_EQ(handle.next(std::chrono::milliseconds::max()).finishReason, FinishReason::kLength);
  EXPECT_THAT(handle.prefillProgress(), ::testing::FieldsAre(result.inputTokenCount, result.inputTokenCount));
  EXPECT_GT(result.timing.prefillSeconds, 0);
  EXPECT_GT(result.timing.generationSeconds, 0);
}

TEST_F(RuntimeTest, GivesABatchsSettingsToRequestsThatHaveNone) {
  LLMGenerationRequest batch;
  batch.temperature = 0;
  batch.maxGenerateLength = 3;
  batch.logitBias = {{idOf('a'), 100}};
  batch.requests.resize(3);
  for (Request& request : batch.requests) request.promptTokenIds = {5, 6};
  batch.requests[1].maxGenerateLength = 5;
  batch.requests[2].logitBias = {{idOf('b'), 100}};

  LLMGenerationResponse response;
  EXPECT_TRUE(runtime.handleRequest(batch, response));
  EXPECT_THAT(response.outputTexts, ElementsAre("aaa", "aaaaa", "bbb"));
  EXPECT_THAT(response.inputTokenCounts, ElementsAre(2, 2, 2));
  EXPECT_EQ(runtime.getPrefillMetrics().computedTokens, 6);
  EXPECT_EQ(runtime.getGenerationMetrics().generatedTokens, 11);
}

TEST(Runtime, KeepsTheOrderOfABatchFarLongerThanItsWindow) {
  LLMInferenceRuntime runtime(RuntimeConfig{.model = tinyModel("llama"), .maxBatch = 2});
  LLMGenerationRequest batch;
  for (int i = 0; i < 100; ++i) batch.requests.push_back(fromIds(Tokens(i + 1, 9), i % 5 + 1));
  LLMGenerationResponse response;
  ASSERT_TRUE(runtime.handleRequest(batch, response));
  for (int i = 0; i < 100; ++i) {
    EXPECT_EQ(response.inputTokenCounts.at(i), i + 1);
    EXPECT_EQ(response.outputIds.at(i).size(), i % 5 + 1);
  }
}

TEST_F(RuntimeTest, RunsTheGoodRequestsOfABatchAndSaysWhyTheOthersFailed) {
  LLMGenerationRequest batch;
  std::vector<std::pair<ErrorKind, std::string>> expected;
  const auto addBad = [&](ErrorKind kind, const std::string& words) -> Request& {
    expected.emplace_back(kind, words);
    return batch.requests.emplace_back(fromUser("Hi", 4));
  };
  addBad(ErrorKind::kInvalidInput, "300") = fromIds({300}, 4);
  addBad(ErrorKind::kCapacity, "3,000 tokens but the context holds 2,048") = fromIds(Tokens(3000, 5), 4);
  addBad(ErrorKind::kInvalidInput, "empty").messages.clear();
  addBad(ErrorKind::kInvalidInput, "several prompts").promptText = "Hi";
  addBad(ErrorKind::kInvalidInput, "role").messages[0].role = "";
  addBad(ErrorKind::kUnsupported, "\"image\"").messages[0].contents[0].type = "image";
  addBad(ErrorKind::kInvalidInput, "top_p").topP = 2;
  addBad(ErrorKind::kInvalidInput, "thinking_budget").thinkingBudget = -1;
  addBad(ErrorKind::kInvalidInput, "stop has 257").stopStrings.resize(257);
  addBad(ErrorKind::kInvalidInput, "4097 bytes").stopStrings = {std::string(4097, 'x')};
  addBad(ErrorKind::kCapacity, "65,537 messages").messages.resize(65'537);
  batch.requests.push_back(fromUser("Hi", 4));

  LLMGenerationResponse response;
  EXPECT_FALSE(runtime.handleRequest(batch, response));
  for (size_t i = 0; i < expected.size(); ++i) {
    ASSERT_EQ(response.finishReasons.at(i), FinishReason::kError) << expected[i].second;
    EXPECT_EQ(response.errors[i]->kind(), expected[i].first);
    EXPECT_THAT(response.errors[i]->what(), HasSubstr(expected[i].second));
  }
  EXPECT_FALSE(response.errors.back());
  EXPECT_EQ(response.outputIds.back(), run(fromUser("Hi", 4)).outputIds);
}

TEST(Runtime, StopsOnTheEndTokensOfEitherConfigFileAndOfTheTokenizer) {
  const EditedModel model("llama");
  model.replace("config.json", R"("eos_token_id": 2)", R"("eos_token_id": 40)");
  model.write("generation_config.json", R"({"eos_token_id": [41, 42]})");
  LLMInferenceRuntime runtime(model.path());
  for (const int32_t end : {40, 41, 42, kTurnEnd}) {
    Request request = fromUser("Hi", 3);
    request.logitBias = {{end, 100}};
    EXPECT_THAT(runtime.submit(request).result().outputIds, ElementsAre(end, end, end));
    request.ignoreEos = false;
    const GenerationResult result = runtime.submit(request).result();
    EXPECT_EQ(result.finishReason, FinishReason::kEndId);
    EXPECT_THAT(result.outputIds, ElementsAre(end));
    EXPECT_EQ(result.outputText, "");
  }
}

TEST_F(RuntimeTest, CutsAtAStopStringThatSpansTokens) {
  // The bias outweighs the model, and the penalty lets each letter come once, so this spells "abcd".
  Request request = fromIds({5}, 4);
  request.logitBias = {{idOf('d'), 40}, {idOf('c'), 60}, {idOf('b'), 80}, {idOf('a'), 100}};
  request.repetitionPenalty = 100;
  request.stopStrings = {"bc"};
  const GenerationResult stopped = run(request);
  EXPECT_EQ(stopped.finishReason, FinishReason::kStopWords);
  EXPECT_EQ(stopped.outputText, "a");
  EXPECT_THAT(stopped.outputIds, ElementsAre(idOf('a'), idOf('b'), idOf('c')));

  request.stopStrings = {"cde"};
  EXPECT_EQ(run(request).outputText, "abcd");
}

TEST(Runtime, TakesUnsetSamplingValuesFromTheModel) {
  LLMInferenceRuntime runtime(tinyModel("qwen3"));
  const auto answer = [&](const Request& request) { return runtime.submit(request).result().outputIds; };
  Request request = fromUser("Hi", 60);
  request.temperature.reset();
  request.samplingSeed = 7;
  const Tokens unset = answer(request);
  request.temperature = 0.6F;
  request.topK = 20;
  request.topP = 0.95F;
  EXPECT_EQ(answer(request), unset);
  request.samplingSeed = 8;
  EXPECT_NE(answer(request), unset);
  request.samplingSeed.reset();
  EXPECT_NE(answer(request), answer(request));
}

// With one request at a time, and one that could run for a million tokens in front.
class CancelTest : public ::testing::Test {
 protected:
  std::optional<LLMInferenceRuntime> runtime{
      RuntimeConfig{.model = tinyModel("qwen3_moe"), .memoryBytes = kAmpleMemory, .context = 1'000'000, .maxBatch = 1}};
  std::optional<RequestHandle> endless = runtime->submit(fromUser("Hi", 1'000'000));
};

TEST_F(CancelTest, KeepsWhatWasGenerated) {
  const StreamChunk first = endless->next();
  endless->cancel();
  const GenerationResult result = endless->result();
  EXPECT_EQ(result.finishReason, FinishReason::kCancelled);
  EXPECT_THAT(result.outputText, ::testing::StartsWith(first.text));
  EXPECT_GE(result.outputIds.size(), first.tokenIds.size());
}

TEST_F(CancelTest, FollowsFromDestroyingTheHandle) {
  RequestHandle queued = runtime->submit(fromUser("Hi", 2));
  EXPECT_THAT(queued.next(std::chrono::milliseconds(1)).tokenIds, ElementsAre());
  EXPECT_FALSE(queued.finished());
  endless.reset();
  EXPECT_EQ(queued.result().outputIds.size(), 2);
}

TEST_F(CancelTest, FollowsFromDestroyingTheRuntime) {
  runtime.reset();
  EXPECT_EQ(endless->result().finishReason, FinishReason::kCancelled);
}

TEST_F(RuntimeTest, GivesManyThreadsTheAnswersThatTheyWouldGetAlone) {
  const auto ask = [&](int caller) {
    std::vector<std::vector<float>> answers;
    for (int i = 0; i < 3; ++i) {
      const RequestHandle abandoned = runtime.submit(fromUser("Never read", 30));
      answers.push_back(logprobsOf(run(fromIds(Tokens(5 * caller + i + 1, caller + 3), 10))));
      EXPECT_GE(runtime.getGenerationMetrics().totalRuns, i + 1);
    }
    return answers;
  };
  std::vector<std::future<std::vector<std::vector<float>>>> callers;
  for (int caller = 0; caller < 12; ++caller) callers.push_back(std::async(std::launch::async, ask, caller));
  for (const auto& caller : callers) caller.wait();
  for (int caller = 0; caller < 12; ++caller) EXPECT_EQ(callers[caller].get(), ask(caller));
}

TEST(Runtime, LetsNoNanReachABatchMateOrTheNextUserOfAPage) {
  const EditedModel model("llama");
  const Tensor table =
      readSafetensors(tinyModel("llama") + "/model.safetensors").tensors.at("model.embed_tokens.weight");
  const size_t rowBytes = table.bytes.size() / table.shape[0];
  model.replace("model.safetensors", {reinterpret_cast<const char*>(&table.bytes[7 * rowBytes]), rowBytes},
                std::string(rowBytes, '\xFF'));
  for (const KvPrecision kv : {KvPrecision::kF32, KvPrecision::kF16, KvPrecision::kQ8}) {
    LLMInferenceRuntime runtime(RuntimeConfig{.model = model.path(), .weights = WeightPrecision::kStored, .kv = kv});
    Request good = fromIds({4, 5, 6}, 40);
    good.logitBias = {{7, -100}};
    const std::vector<float> alone = logprobsOf(runtime.submit(good).result());
    ASSERT_EQ(alone.size(), 3 * 40);

    const RequestHandle mate = runtime.submit(good);
    const GenerationResult broken = runtime.submit(fromIds(Tokens(100, 7), 5)).result();
    ASSERT_EQ(broken.finishReason, FinishReason::kError);
    EXPECT_THAT(broken.error->what(), HasSubstr("not finite"));
    EXPECT_EQ(logprobsOf(mate.result()), alone);
    // Alone this time, so that the pages on top of the pool are its own.
    runtime.submit(fromIds(Tokens(100, 7), 5)).result();
    EXPECT_EQ(logprobsOf(runtime.submit(good).result()), alone);
  }
}

TEST(Runtime, RefusesWhatItCannotLoad) {
  const std::string model = tinyModel("llama");
  const RuntimeConfig tooSmall{.model = model, .memoryBytes = 1 << 20};
  EXPECT_THAT([&] { LLMInferenceRuntime{tooSmall}; }, failsWith(ErrorKind::kCapacity, "needs", "Raise --memory to"));
  EXPECT_THAT([&] { LLMInferenceRuntime(model + "/missing"); }, failsWith(ErrorKind::kNotFound, "missing"));
  EXPECT_THAT([&] { LLMInferenceRuntime(model, model); }, failsWith(ErrorKind::kUnsupported, "no image encoder"));
  EXPECT_THAT(
      [&] {
        LLMInferenceRuntime(model, "", {{"a", "./b"}});
      },
      failsWith(ErrorKind::kNotFound, "adapter \"a\""));
}

TEST(Example, IsTheOneInTheDocs) {
  EXPECT_THAT(readFile(REPRISE_SOURCE "/docs/api.md", 1 << 20),
              HasSubstr(readFile(REPRISE_SOURCE "/examples/ask.cpp", 1 << 20)));
}

}  // namespace
}  // namespace reprise::testing
