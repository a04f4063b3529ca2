#include <fmt/format.h>
#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "api/cold_answers.h"
#include "api/opened_model.h"
#include "api/speculation_letters.h"
#include "api/tiny_model.h"
#include "support/expect_error.h"

namespace reprise::testing {
namespace {

struct Pair {
  std::string name;
  std::string target;  // under the fixtures
  std::string draft;   // likewise, unless it is a word
  int window = 0;
};

RuntimeConfig configOf(const Pair& pair) {
  RuntimeConfig config = smallPages(REPRISE_FIXTURES "/" + pair.target);
  config.draft = pair.draft.find('/') == std::string::npos ? pair.draft : REPRISE_FIXTURES "/" + pair.draft;
  config.window = pair.window;
  return config;
}

LLMGenerationRequest narrowBatch(const RuntimeConfig& config) {
  const auto [a, b, c] = favouredTokens(config);
  LLMGenerationRequest batch;
  batch.samplingSeed = 1;
  batch.logitBias = {{a, 100}, {b, 100}, {c, 100}};
  for (int i = 0; i < 8; ++i) batch.requests.push_back(fromIds(randomTokens(20, 1) + randomTokens(3 + 2 * i, i), 50));
  for (int i = 1; i < 8; ++i) batch.requests[i].temperature = 4;
  batch.requests[2].frequencyPenalty = 0.5F;
  batch.requests[2].repetitionPenalty = 1.01F;
  batch.requests[2].topP = 0.8F;
  const Tokenizer tokenizer = openModel(config).tokenizer;
  for (const int32_t id : {a, b, c}) {
    batch.requests[3].stopStrings.push_back(fmt::format("{0}{0}{0}", tokenizer.bytes(id)));
  }
  batch.requests[4].disableSpecDecode = true;
  batch.requests[5].promptTokenIds = randomTokens(85, 5);
  batch.requests[6].contextCacheCommitPolicy = ContextCacheCommitPolicy::kPrefillStateOnly;
  batch.requests[7].contextCacheLookupPolicy = ContextCacheLookupPolicy::kBypass;
  return batch;
}

LLMGenerationResponse answer(LLMInferenceRuntime& runtime, const LLMGenerationRequest& batch) {
  LLMGenerationResponse response;
  EXPECT_TRUE(runtime.handleRequest(batch, response));
  return response;
}

void expectSame(const LLMGenerationResponse& response, const LLMGenerationResponse& expected) {
  EXPECT_EQ(response.outputIds, expected.outputIds);
  EXPECT_EQ(response.outputTexts, expected.outputTexts);
  EXPECT_EQ(response.finishReasons, expected.finishReasons);
  for (size_t i = 0; i < expected.logprobs.size(); ++i) {
    EXPECT_EQ(logprobsOf({.logprobs = response.logprobs[i]}), logprobsOf({.logprobs = expected.logprobs[i]})) << i;
  }
}

LLMGenerationResponse plainAnswer(RuntimeConfig config, const LLMGenerationRequest& batch) {
  config.draft = "none";
  config.draftTokens = 0;
  config.cachePages = 0;
  config.blockReuseConfig = {.enableReuse = false};
  LLMInferenceRuntime runtime(config);
  LLMGenerationResponse response = answer(runtime, batch);
  EXPECT_EQ(runtime.getGenerationMetrics().draftSteps, 0);
  return response;
}

class Speculation : public ::testing::TestWithParam<Pair> {};

TEST_P(Speculation, GivesTheTokensAndLogProbabilitiesOfPlainDecoding) {
  RuntimeConfig config = configOf(GetParam());
  config.context = 96;
  const LLMGenerationRequest batch = narrowBatch(config);
  const LLMGenerationResponse expected = plainAnswer(config, batch);
  EXPECT_EQ(expected.finishReasons[3], FinishReason::kStopWords);
  EXPECT_EQ(expected.outputIds[5].size(), 96 - 85);

  // The tight pool holds one context, so requests are pre-empted.
  for (const auto& [tokens, pages] : {std::pair(0, 0), {3, 0}, {6, 24}}) {
    config.draftTokens = tokens;
    config.cachePages = pages;
    LLMInferenceRuntime runtime(config);
    expectSame(answer(runtime, batch), expected);
    const LLMGenerationResponse again = answer(runtime, batch);
    expectSame(again, expected);
    EXPECT_THAT(again.speculationReports[4], ::testing::FieldsAre(0, 0, 0));
    if (tokens == 0) continue;
    const LLMGenerationMetrics metrics = runtime.getGenerationMetrics();
    EXPECT_GT(metrics.acceptedTokens, 40);
    EXPECT_GT(metrics.draftedTokens, metrics.acceptedTokens + 40);
    EXPECT_LE(metrics.draftedTokens, metrics.draftSteps * tokens);
  }
}

INSTANTIATE_TEST_SUITE_P(Drafters, Speculation,
                         ::testing::Values(Pair{"NgramForAttention", "models/llama", "ngram"},
                                           Pair{"NgramForWindows", "models/gemma4", "ngram"},
                                           Pair{"NgramForAHybrid", "models/nemotron_h", "ngram"},
                                           Pair{"ModelForAttention", "models/llama", "models/lfm2"},
                                           Pair{"ModelForWindows", "models/gemma3", "models/qwen2"},
                                           Pair{"ModelForAHybrid", "models/qwen3_5", "models/gemma3"},
                                           Pair{"EagleForAttention", "models/llama", "heads/eagle_speculators"},
                                           Pair{"EagleForAnImposedWindow", "models/llama", "heads/eagle_speculators",
                                                9},
                                           Pair{"EagleForWindows", "models/gemma3", "heads/eagle_original"},
                                           Pair{"EagleForAHybrid", "models/qwen3_5", "heads/eagle_deep"},
                                           Pair{"Mtp", "heads/mtp_dense", "mtp"}),
                         [](const auto& pair) { return pair.param.name; });

TEST(Drafter, KeepsTheAnswersOfAdaptersAndGuides) {
  for (const char* draft : {"ngram", "models/llama", "heads/eagle_speculators"}) {
    RuntimeConfig config = configOf({"", "models/llama", draft});
    config.loraWeightsMap = {{"tuned", REPRISE_FIXTURES "/adapters/llama"}};
    config.draftTokens = 4;
    LLMGenerationRequest batch = narrowBatch(config);
    batch.requests.resize(3);
    batch.requests[1].loraWeightsName = "tuned";
    batch.requests[2] = fromUser("Say abab", 80);
    batch.requests[2].ignoreEos = false;
    batch.requests[2].guidedDecoding = {GuidedDecodingParams::GuideType::kRegex, "([!-Z][!-Z]z){12}"};
    LLMInferenceRuntime runtime(config);
    const LLMGenerationResponse response = answer(runtime, batch);
    expectSame(response, plainAnswer(config, batch));
    EXPECT_THAT(response.outputTexts[2], ::testing::MatchesRegex("(..z){12}"));
    for (const int i : {1, 2}) EXPECT_GT(response.speculationReports[i].accepted, 0) << draft << " " << i;
  }
}

TEST(Drafter, SharesTheModelsOwnStateOnDiskWithRunsThatHaveNone) {
  for (const Pair& pair : {Pair{"", "models/llama", "heads/eagle_speculators"}, {"", "heads/mtp_dense", "mtp"}}) {
    const TempDir folder;
    RuntimeConfig config = configOf(pair);
    config.cacheDir = folder.path().string();
    Request request = fromIds(randomTokens(41, 1), 2);
    RuntimeConfig plain = config;
    plain.draft = "none";
    LLMInferenceRuntime(plain).submit(request).result();
    LLMInferenceRuntime runtime(config);
    request.disableSpecDecode = true;
    EXPECT_GE(ColdAnswers(config).check(runtime, request).cache.reusedTokens, 40) << pair.draft;
  }
}

TEST(DraftModel, LeavesTheAnswerToItsTargetPastItsOwnLastPosition) {
  const EditedModel target("llama");
  target.write("tokenizer.json", EditedModel("gpt2").read("tokenizer.json"));
  target.write("tokenizer_config.json", "{}");
  const int positions = openModel({.model = tinyModel("gpt2")}).facts.context;
  const RuntimeConfig config{
      .model = target.path(), .threads = 1, .context = positions + 40, .draft = tinyModel("gpt2"), .draftTokens = 4};
  LLMGenerationRequest batch = narrowBatch(config);
  batch.requests = {fromIds(randomTokens(positions - 10, 1), 30), fromIds(randomTokens(positions, 2), 30)};
  LLMInferenceRuntime runtime(config);
  const LLMGenerationResponse response = answer(runtime, batch);
  expectSame(response, plainAnswer(config, batch));
  EXPECT_GT(response.speculationReports[0].steps, 0);
  EXPECT_EQ(response.speculationReports[1].steps, 0);
}

TEST(Drafter, IsRefusedByNameWhereItDoesNotFit) {
  const auto loading = [](const std::string& draft, int tokens = 0) {
    return [=] { LLMInferenceRuntime({.model = tinyModel("llama"), .draft = draft, .draftTokens = tokens}); };
  };
  EXPECT_THAT(loading(tinyModel("gemma4")),
              failsWith(ErrorKind::kInvalidInput, "gemma4 cannot draft for", "vocabular"));
  EXPECT_THAT(loading("mtp"), ::testing::ThrowsMessage<Error>(::testing::HasSubstr("MTP")));
  EXPECT_THAT(loading("./absent"), failsWith(ErrorKind::kNotFound, "--draft is not none, ngram or mtp", "absent"));
  EXPECT_THAT(loading("none", 3), failsWith(ErrorKind::kInvalidInput, "--draft-tokens"));
  EXPECT_THAT(loading("ngram", 33), failsWith(ErrorKind::kInvalidInput, "--draft-tokens", "32"));
  EXPECT_THAT(loading("ngram", -1), failsWith(ErrorKind::kInvalidInput, "--draft-tokens"));
}

}  // namespace
}  // namespace reprise::testing
