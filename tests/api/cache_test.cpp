#include <gmock/gmock.h>

#include <future>
#include <tuple>

#include "api/cold_answers.h"
#include "api/prompt.h"
#include "api/settings.h"
#include "api/watched_generator.h"

namespace reprise::testing {
namespace {

using Source = CacheReport::Source;

// Beside the families' own windows, this one has sinks that end inside a page.
constexpr const char* kImposed = "llama_with_imposed_window";

std::vector<std::string> everyKindOfModel() {
  std::vector<std::string> names = tinyFamilies();
  names.emplace_back(kImposed);
  return names;
}

std::string familyOf(const std::string& kind) { return kind == kImposed ? "llama" : kind; }

RuntimeConfig configFor(const std::string& kind) {
  RuntimeConfig config = smallPages(tinyModel(familyOf(kind)));
  if (kind == kImposed) std::tie(config.window, config.sinkTokens) = std::pair(9, 3);
  return config;
}

Request turn(Tokens prompt, const char* conversation) {
  Request request = fromIds(std::move(prompt), 6);
  request.conversationId = conversation;
  return request;
}

class EveryPolicy : public ::testing::TestWithParam<std::tuple<std::string, BlockReusePolicy>> {
 protected:
  EveryPolicy() { config.blockReuseConfig.policy = std::get<1>(GetParam()); }

  RuntimeConfig config = configFor(std::get<0>(GetParam()));
  ColdAnswers cold{config};
  const Tokens prompt = randomTokens(62, 1);
};

TEST_P(EveryPolicy, ReusesStateAndChangesNoBit) {
  LLMInferenceRuntime runtime(config);
  const GenerationResult first = cold.check(runtime, turn(prompt, "a"));
  EXPECT_THAT(first.cache, ::testing::FieldsAre(::testing::_, CacheReport::Kind::kNoReusablePrefix, 0, 0, 62,
                                                Source::kNone, "new text"));
  const CacheReport again = cold.check(runtime, turn(prompt, "a")).cache;
  EXPECT_EQ(again.reusedTokens, 61);
  EXPECT_EQ(again.source, Source::kMemory);
  // The answer's last token was never fed back.
  const Tokens next = prompt + first.outputIds + randomTokens(9, 2);
  EXPECT_EQ(cold.check(runtime, turn(next, "a")).cache.reusedTokens, 62 + 5);
  EXPECT_EQ(runtime.getPrefillMetrics().reusedTokens, 61 + 67);
  EXPECT_EQ(runtime.getPrefillMetrics().computedTokens, 62 + 1 + 10);

  // A history edited in the middle, twice, and prefixes that end before the last window.
  EXPECT_LE(cold.check(runtime, turn(firstOf(prompt, 38) + randomTokens(30, 3), "b")).cache.reusedTokens, 38);
  EXPECT_GE(cold.check(runtime, turn(firstOf(prompt, 38) + randomTokens(30, 4), "c")).cache.reusedTokens, 36);
  for (const int length : {61, 60, 49, 32, 21, 3}) {
    EXPECT_LT(cold.check(runtime, turn(firstOf(prompt, length), "d")).cache.reusedTokens, length);
  }
}

TEST_P(EveryPolicy, HitsFromDiskAfterARestart) {
  const TempDir folder;
  config.cacheDir = folder.path().string();
  const auto inNewRuntime = [&](const Tokens& tokens) {
    LLMInferenceRuntime runtime(config);
    return cold.check(runtime, turn(tokens, "a"));
  };
  const Tokens answer = inNewRuntime(prompt).outputIds;
  const CacheReport again = inNewRuntime(prompt).cache;
  EXPECT_EQ(again.source, Source::kDisk);
  EXPECT_GE(again.reusedTokens, 60);
  const CacheReport next = inNewRuntime(prompt + answer + randomTokens(9, 2)).cache;
  EXPECT_EQ(next.source, Source::kDisk);
  EXPECT_GE(next.reusedTokens, 64);
  for (const int length : {50, 18}) inNewRuntime(firstOf(prompt, length) + randomTokens(5, 3));
}

TEST_P(EveryPolicy, FinishesALoadFarLargerThanThePool) {
  config.context = 0;
  config.cachePages = 24;
  std::vector<Request> requests(16);
  std::vector<const Request*> together;
  for (int i = 0; i < 16; ++i) {
    requests[i] = fromIds(firstOf(randomTokens(40, i % 3), 9 + 2 * i) + randomTokens(1 + i % 5, 10 + i), 50);
    requests[i].conversationId = std::to_string(i % 4);
    together.push_back(&requests[i]);
  }
  const auto generator = watchedGenerator(config, [](const StepInputs& /*inputs*/) {});
  const auto handles = generator->submitTogether(together, {});
  for (size_t i = 0; i < requests.size(); ++i) cold.expectEqual(requests[i], handles[i].result());
  // With full attention, the first two requests start side by side and then need 31 pages.
  const OpenedModel model = openModel(config);
  if (!model.program.pageGroups.empty() && model.program.pageGroups[0].window == 0) {
    EXPECT_GT(generator->metrics().generation.preemptions, 0);
  }
}

TEST_P(EveryPolicy, ReusesWhatACancelledPrefillFinished) {
  // The third chunk takes a snapshot in mid-step.
  config.blockReuseConfig.snapshotFromStart = {41};
  std::promise<void> reached;
  std::promise<void> cancelled;
  int steps = 0;
  const auto generator = watchedGenerator(config, [&](const StepInputs& /*inputs*/) {
    if (++steps != 3) return;
    reached.set_value();
    cancelled.get_future().wait();
  });
  RequestHandle handle = generator->submit(turn(prompt, "a"));
  reached.get_future().wait();
  handle.cancel();
  cancelled.set_value();
  EXPECT_EQ(handle.result().finishReason, FinishReason::kCancelled);
  EXPECT_EQ(cold.check(*generator, turn(prompt, "a")).cache.reusedTokens, 3 * 16);
}

TEST_P(EveryPolicy, ComputesAPrefixOnceForRequestsThatArriveTogether) {
  LLMInferenceRuntime runtime(config);
  LLMGenerationRequest batch;
  for (int i = 0; i < 4; ++i) batch.requests.push_back(fromIds(firstOf(prompt, 40) + Tokens(30, 260 + i), 4));
  LLMGenerationResponse response;
  ASSERT_TRUE(runtime.handleRequest(batch, response));
  EXPECT_EQ(runtime.getPrefillMetrics().computedTokens, 40 + 4 * 30);
  for (int i = 0; i < 4; ++i) {
    cold.expectEqual(batch.requests[i], {.outputIds = response.outputIds[i],
                                         .logprobs = response.logprobs[i],
                                         .inputTokenCount = 70,
                                         .cache = response.cacheReports[i]});
  }
}

std::string nameOfCase(const ::testing::TestParamInfo<EveryPolicy::ParamType>& info) {
  constexpr std::array kPolicies = {"_all_reusable", "_per_request", "_per_conversation"};
  return std::get<0>(info.param) + kPolicies.at(static_cast<size_t>(std::get<1>(info.param)));
}

INSTANTIATE_TEST_SUITE_P(Cache, EveryPolicy,
                         ::testing::Combine(::testing::ValuesIn(everyKindOfModel()),
                                            ::testing::Values(BlockReusePolicy::kAllReusable,
                                                              BlockReusePolicy::kPerRequest,
                                                              BlockReusePolicy::kPerConversation)),
                         nameOfCase);

class EveryModel : public ::testing::TestWithParam<std::string> {
 protected:
  RuntimeConfig config = configFor(GetParam());
};

TEST_P(EveryModel, LeavesNoTraceOfAnEarlierRequest) {
  config.blockReuseConfig.enableReuse = false;
  LLMInferenceRuntime used(config);
  used.submit(fromIds(randomTokens(50, 1), 9)).result();
  ColdAnswers(config).check(used, fromIds(randomTokens(2, 2), 9));
}

TEST_P(EveryModel, ChangesNoBitUnderAnySettings) {
  const std::vector<BlockReuseConfig> settings = {
      {.partialReuse = false},
      {.swaEndpointRewindTokens = 5, .swaScratch = true},
      {.enableBranchSnapshot = true, .snapshots = SnapshotMode::kManual},
      {.policy = BlockReusePolicy::kPerRequest, .snapshots = SnapshotMode::kManual},
      {.snapshots = SnapshotMode::kManual, .snapshotInterval = 7, .snapshotFromStart = {5}, .snapshotFromEnd = {0, 3}},
  };
  config.kv = KvPrecision::kQ8;
  config.context = 0;
  config.cachePages = 40;
  ColdAnswers cold(config);
  std::mt19937 random(1);
  for (const BlockReuseConfig& each : settings) {
    config.blockReuseConfig = each;
    LLMInferenceRuntime runtime(config);
    // Each prompt goes on from an earlier exchange, or leaves it somewhere.
    std::vector<Tokens> exchanges = {{}};
    for (int i = 0; i < 16; ++i) {
      const Tokens& earlier = exchanges[random() % exchanges.size()];
      const auto kept = static_cast<int>(i % 2 == 0 ? earlier.size() : random() % (earlier.size() + 1));
      const Request request = fromIds(firstOf(earlier, std::min(kept, 110)) + randomTokens(1 + i * 7 % 30, i), 3);
      const GenerationResult result = runtime.submit(request).result();
      cold.expectEqual(request, result);
      exchanges.push_back(request.promptTokenIds + result.outputIds);
    }
    EXPECT_GT(runtime.getPrefillMetrics().reusedTokens, 0);
  }
}

Request chat(const std::vector<std::string>& texts) {
  Request request = greedy(4);
  request.messages = {{"system", {{"text", "You guide visitors round a castle, in few words."}}}};
  for (size_t i = 0; i < texts.size(); ++i) {
    request.messages.push_back({i % 2 == 0 ? "user" : "assistant", {{"text", texts[i]}}});
  }
  return request;
}

TEST_P(EveryModel, HitsWithNoFlagsWhereChatsGoOn) {
  // Like Qwen3's, it opens an answer with an empty thought that the history then leaves out.
  const EditedModel edited(familyOf(GetParam()));
  edited.write("chat_template.jinja",
               "{% for m in messages %}[{{ m.role }}]\n{{ m.content }}\n{% endfor %}"
               "{% if add_generation_prompt %}[assistant]\n<t></t>{% endif %}");
  config = {.model = edited.path(), .threads = 1, .window = config.window, .sinkTokens = config.sinkTokens};
  const OpenedModel model = openModel(config);
  ColdAnswers cold(config);
  const auto tokensOf = [&](const Request& request) {
    return makePrompt(model, request, withThinkingDecided(request)).tokens;
  };
  const auto tokensIn = [&](const char* text) { return std::ssize(model.tokenizer.encode(text)); };
  // The tokens that the two share, and yet were computed again.
  const auto wasted = [&](const Request& first, const Request& second) {
    LLMInferenceRuntime runtime(config);
    runtime.submit(first).result();
    return commonLength(tokensOf(first), tokensOf(second)) - cold.check(runtime, second).cache.reusedTokens;
  };
  const std::string question = "How old is the keep, and who built it?";
  const Request third = chat({question, "Nine centuries.", "Is the well still in use today?"});
  EXPECT_LE(wasted(chat({question}), chat({"Where is the gate?"})), 1) << "a second user";
  EXPECT_LE(wasted(chat({question}), third), tokensIn("[assistant]\n")) << "a next turn";
  EXPECT_EQ(wasted(third, third), 1) << "a retry";
  EXPECT_LE(wasted(third, chat({question, "Nine centuries.", "May we climb it?"})), 1) << "an edited last message";

  const TempDir folder;
  config.cacheDir = folder.path().string();
  LLMInferenceRuntime(config).submit(chat({question})).result();
  const Request second = chat({"Where is the gate?"});
  LLMInferenceRuntime restarted(config);
  EXPECT_GE(cold.check(restarted, second).cache.reusedTokens, commonLength(tokensOf(third), tokensOf(second)) - 1)
      << "a second user after a restart";
}

TEST_P(EveryModel, KeepsASavedPromptThroughAFlood) {
  config.context = 0;
  config.cachePages = 48;
  ColdAnswers cold(config);
  LLMInferenceRuntime runtime(config);
  const Tokenizer tokenizer = openModel(config).tokenizer;
  // Cut inside a token of the longer text.
  Request request = greedy(3);
  request.promptText = "Answer in one short sentence, and then say where the answer is written in the other book.";
  const Tokens whole = tokenizer.encode(request.promptText, {}, Bos::kIfWanted);
  std::string text = request.promptText;
  const auto tokensOfText = [&] { return tokenizer.encode(text, {}, Bos::kIfWanted); };
  while (!text.empty() && commonLength(tokensOfText(), whole) == std::ssize(tokensOfText())) text.pop_back();
  ASSERT_GT(text.size(), 50);

  ASSERT_TRUE(runtime.genAndSaveSystemPromptKVCache(text));
  for (int i = 0; i < 8; ++i) ASSERT_FALSE(runtime.submit(fromIds(randomTokens(70, i), 2)).result().error);
  const std::string lastWord = text.substr(text.rfind(' ', text.size() - 2));
  EXPECT_GE(cold.check(runtime, request).cache.reusedTokens,
            std::ssize(tokensOfText()) - std::ssize(tokenizer.encode(lastWord)));
}

INSTANTIATE_TEST_SUITE_P(Cache, EveryModel, ::testing::ValuesIn(everyKindOfModel()),
                         [](const auto& kind) { return kind.param; });

}  // namespace
}  // namespace reprise::testing
