#include "engine/engine.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <thread>
#include <vector>

#include "engine/toy_engine.h"
#include "support/expect_error.h"

namespace reprise::testing {
namespace {

using ::testing::ElementsAre;
using std::chrono_literals::operator""ms;

TEST_F(EngineTest, MixesALatePromptIntoTheDecodes) {
  const auto early = submit({1, 2, 3}, 5);
  gate.runInto(2);
  const auto late = submit(Tokens(10, 7), 3);
  EXPECT_EQ(answerOf(early), toyAnswer({1, 2, 3}, 5));
  EXPECT_EQ(answerOf(late), toyAnswer(Tokens(10, 7), 3));
  EXPECT_EQ(gate.steps(), (Steps{{3}, {1}, {1, 7}, {1, 3}, {1, 1}, {1}}));

  const EngineMetrics metrics = engine->metrics();
  EXPECT_EQ(metrics.prefill.totalRuns, 2);
  EXPECT_EQ(metrics.prefill.computedTokens, 13);
  EXPECT_EQ(metrics.generation.totalRuns, 2);
  EXPECT_EQ(metrics.generation.generatedTokens, 8);
}

TEST_F(EngineTest, SharesAChunkBetweenPrompts) { EXPECT_EQ(stepsFor({10, 3, 9}, 1), (Steps{{8}, {2, 3, 3}, {6}})); }

TEST_F(EngineTest, DoesNotCountDecodesAgainstTheChunk) {
  engine = makeEngine(toyPlan(2));
  EXPECT_EQ(stepsFor({2, 4}, 3), (Steps{{2}, {1, 2}, {1, 2}, {1}, {1}}));
}

TEST_F(EngineTest, PausesADecodeForOneChunkAtMostWhileLongPromptsArrive) {
  MemoryPlan plan = toyPlan(512);
  plan.limits = {.maxRows = 512, .maxOutputs = 4, .maxSequences = 4, .context = 4200, .pageSize = 32, .pages = {300}};
  engine = makeEngine(plan);
  const auto first = submit({1}, 40);
  gate.runInto(1);
  const auto second = submit({2}, 40);
  gate.runInto(3);
  const std::vector arrivals = {submit(Tokens(4096, 3), 1), submit(Tokens(4096, 4), 1)};
  for (int step = 4; step < 4 + 17; ++step) {
    gate.runInto(step);
    EXPECT_EQ(first->status().written.tokens, step - 1);
    EXPECT_EQ(second->status().written.tokens, step - 2);
    const std::vector<int> rows = gate.steps().back();
    EXPECT_GT(rows.size(), 2);
    EXPECT_LE(std::accumulate(rows.begin(), rows.end(), 0), 512);
  }
  EXPECT_EQ(answerOf(arrivals[1]), toyAnswer(Tokens(4096, 4), 1));
}

TEST_F(EngineTest, ScoresEveryPromptTokenButTheFirstEvenWhereThePromptIsCached) {
  // The toy gives its own choice a logit of 1, and all others 0.
  const double logTotal = std::log(std::exp(1.0) + kVocabulary - 1);
  Tokens prompt = {5};
  for (int i = 1; i < 14; ++i) prompt.push_back(i % 3 == 0 ? 100 : toyNext(prompt));
  answerOf(submit(prompt, 1));
  Job job = greedy(prompt, 2);
  job.scorePrompt = true;
  job.sampling.numLogprobs = 1;
  const auto channel = submit(std::move(job));
  EXPECT_EQ(answerOf(channel), toyAnswer(prompt, 2));
  for (int i = 1; i < 14; ++i) {
    const TokenScore score = channel->promptScore(i);
    EXPECT_NEAR(score.logprob, (i % 3 == 0 ? 0 : 1) - logTotal, 1e-5) << i;
    EXPECT_EQ(score.likeliest[0].id, toyNext({prompt.begin(), prompt.begin() + i})) << i;
  }
  EXPECT_EQ(channel->reused(), 0);
  EXPECT_EQ(gate.steps(), (Steps{{8}, {6}, {3}, {3}, {3}, {3}, {2}, {1}}));
}

TEST_F(EngineTest, ScoresAPromptBesideDecodesAndAcrossAPreemption) {
  const auto older = submit(Tokens(20, 1), 40);
  Job job = greedy(Tokens(30, 2), 20);
  job.scorePrompt = true;
  job.sampling.numLogprobs = 1;
  const auto channel = submit(std::move(job));
  EXPECT_EQ(answerOf(older), toyAnswer(Tokens(20, 1), 40));
  EXPECT_EQ(answerOf(channel), toyAnswer(Tokens(30, 2), 20));
  EXPECT_GT(engine->metrics().generation.preemptions, 0);
  for (int i = 1; i < 30; ++i) EXPECT_EQ(channel->promptScore(i).likeliest[0].id, toyNext(Tokens(i, 2))) << i;
}

TEST_F(EngineTest, SaysWhatWasReusedBeforeTheFirstToken) {
  answerOf(submit(Tokens(10, 1), 1));
  gate.allow(2);
  const auto channel = submit(Tokens(13, 1), 1);
  gate.runInto(3);
  EXPECT_EQ(channel->reused(), 10);
}

TEST_F(EngineTest, WarmsFreshPagesOnlyOnceItHasServedARequestAndKeepsItsState) {
  // Three pages stay cached. As many again are warmed, and two more.
  constexpr uint32_t kExpected = 0b11111000;
  const auto channel = submit(Tokens(12, 1), 1);
  gate.runInto(2);
  EXPECT_EQ(gate.touchedPages, 0);
  answerOf(channel);
  for (int waits = 0; gate.touchedPages < kExpected && waits < 10'000; ++waits) std::this_thread::sleep_for(1ms);
  std::this_thread::sleep_for(20ms);
  EXPECT_EQ(gate.touchedPages.exchange(0), kExpected);

  engine = makeEngine(toyPlan(8), {}, {.enableReuse = false});
  answerOf(submit(Tokens(12, 1), 1));
  std::this_thread::sleep_for(20ms);
  EXPECT_EQ(gate.touchedPages, 0);
}

TEST_F(EngineTest, RunsNoMoreSequencesThanTheBatchHolds) {
  EXPECT_EQ(stepsFor({1, 1, 1, 1}, 1), (Steps{{1, 1, 1}, {1}}));
}

TEST_F(EngineTest, LetsNoSmallRequestPassALargeOneThatWaitsForPages) {
  const Steps steps = stepsFor({7, 59, 1}, 2);
  EXPECT_EQ(Steps(steps.begin(), steps.begin() + 3), (Steps{{7}, {1}, {8}}));
}

TEST_F(EngineTest, ResumesAPreemptedRequestFromWhatTheCacheKept) {
  // Together they outgrow the pool by a page or two, so most of the younger one's state is still there.
  stepsFor({20, 20}, 14);
  EXPECT_EQ(engine->metrics().generation.preemptions, 1);
  EXPECT_LT(engine->metrics().prefill.computedTokens, 20 + 20 + 12);
}

TEST_F(EngineTest, GivesTheSameAnswersFromAPoolFarSmallerThanTheLoad) {
  std::vector<std::shared_ptr<Channel>> channels;
  for (int i = 1; i <= 20; ++i) channels.push_back(submit(Tokens(i, i), 40));
  for (int i = 20; i >= 1; --i) EXPECT_EQ(answerOf(channels[i - 1]), toyAnswer(Tokens(i, i), 40));
  EXPECT_GT(engine->metrics().generation.preemptions, 0);
  EXPECT_EQ(engine->metrics().generation.generatedTokens, 800);
}

TEST_F(EngineTest, EndsWithLengthWhereTheContextIsFull) {
  EXPECT_EQ(answerOf(submit(Tokens(60, 1), INT64_MAX)), toyAnswer(Tokens(60, 1), 4));
  EXPECT_EQ(answerOf(submit(Tokens(63, 1), 9)), toyAnswer(Tokens(63, 1), 1));
}

TEST_F(EngineTest, EndsOnAnyEndTokenEvenAtTheLastPlace) {
  const Tokens whole = toyAnswer({5}, 4);
  Job job = greedy({5}, 4);
  job.endTokens = {100, whole.back()};
  EXPECT_EQ(answerOf(submit(std::move(job)), FinishReason::kEndId), whole);
}

TEST_F(EngineTest, CancelsADecodeWithinAStep) {
  const auto channel = submit({1}, 60);
  gate.runInto(3);
  channel->cancel();
  EXPECT_EQ(answerOf(channel, FinishReason::kCancelled), toyAnswer({1}, 3));
}

TEST_F(EngineTest, CancelsAPrefillWithinAStepAndTakesBackItsPages) {
  const auto channel = submit(Tokens(60, 1), 4);
  gate.runInto(2);
  EXPECT_EQ(channel->prefilled(), 8);
  channel->cancel();
  EXPECT_THAT(answerOf(channel, FinishReason::kCancelled), ElementsAre());
  EXPECT_EQ(gate.steps().size(), 2);
  EXPECT_EQ(answerOf(submit(Tokens(60, 2), 4)), toyAnswer(Tokens(60, 2), 4));
}

TEST_F(EngineTest, CancelsInTheQueueWhileOthersRun) {
  const auto running = submit(Tokens(60, 1), 4);
  const auto queued = submit(Tokens(60, 2), 4);
  gate.runInto(2);
  queued->cancel();
  gate.runInto(3);
  EXPECT_EQ(queued->status().ending.reason, FinishReason::kCancelled);
  EXPECT_EQ(queued->prefilled(), 0);
  EXPECT_EQ(answerOf(running), toyAnswer(Tokens(60, 1), 4));
}

TEST_F(EngineTest, CancelsFarBackInTheQueueWithinAStepAlsoBeforeTheSubmit) {
  std::vector<std::shared_ptr<Channel>> channels;
  for (int32_t token = 1; token <= 10; ++token) channels.push_back(submit({token}, 9));
  gate.runInto(2);
  Arrivals arrivals;
  const auto unsent = engine->add(arrivals, greedy({11}, 9));
  unsent->cancel();
  channels[8]->cancel();
  gate.runInto(3);
  EXPECT_EQ(channels[8]->status().ending.reason, FinishReason::kCancelled);
  engine->submit(arrivals);
  gate.runInto(4);
  EXPECT_EQ(unsent->status().ending.reason, FinishReason::kCancelled);
  EXPECT_EQ(answerOf(channels[9]), toyAnswer({10}, 9));
}

TEST_F(EngineTest, SavesAPromptOnceHoweverFarBackItsOtherSaversWait) {
  const Job saver{.prompt = Tokens(6, 50), .saveAs = "system"};
  Arrivals arrivals;
  std::vector<std::shared_ptr<Channel>> channels;
  for (int32_t token = 1; token <= 8; ++token) {
    channels.push_back(engine->add(arrivals, saver));
    channels.push_back(engine->add(arrivals, greedy({token}, 9)));
  }
  engine->submit(arrivals);
  gate.runInto(3);
  const auto late = submit(saver);
  gate.runInto(4);
  EXPECT_EQ(late->status().ending.reason, FinishReason::kLength);
  for (const auto& channel : channels) answerOf(channel);
  EXPECT_EQ(engine->savedPrompts().size(), 1);
  EXPECT_EQ(engine->metrics().prefill.computedTokens, 6 + 8);
}

TEST_F(EngineTest, GivesUpAWaitWhenItsTimeIsUp) {
  const auto channel = submit({1}, 2);
  gate.runInto(2);
  const Channel::Status status = channel->waitPast(1, std::chrono::milliseconds(1));
  EXPECT_EQ(status.written.tokens, 1);
  EXPECT_FALSE(status.finished());
}

TEST_F(EngineTest, EndsEveryChannelWhenItIsDestroyed) {
  std::vector<std::shared_ptr<Channel>> channels;
  for (int i = 0; i < 50; ++i) channels.push_back(submit({1}, 63));
  gate.open();
  engine.reset();
  for (const auto& channel : channels) EXPECT_TRUE(channel->status().finished());
}

TEST_F(EngineTest, FailsOnlyTheRequestWhoseLogitsAreNotFinite) {
  const auto before = submit({1}, 9);
  gate.runInto(1);
  const auto broken = submit({kGivesNan}, 9);
  const auto after = submit({2}, 9);
  EXPECT_THAT(answerOf(broken, FinishReason::kError), ElementsAre());
  EXPECT_THAT(broken->status().ending.error->what(), ::testing::HasSubstr("not finite"));
  EXPECT_EQ(answerOf(before), toyAnswer({1}, 9));
  EXPECT_EQ(answerOf(after), toyAnswer({2}, 9));
  EXPECT_THAT(gate.steps()[1], ElementsAre(1, 1, 1));
}

TEST_F(EngineTest, FailsOnlyTheRequestWhoseConstraintThrows) {
  struct Broken : TokenConstraint {
    std::span<const uint32_t> allowed() override { throw std::length_error("too many states"); }
    void accept(int32_t /*token*/) override {}
    bool finished() const override { return false; }
  };
  const auto before = submit({1}, 9);
  gate.runInto(1);
  Job job = greedy({2}, 9);
  job.constraint = std::make_shared<Broken>();
  const auto broken = submit(std::move(job));
  const auto after = submit({3}, 9);
  answerOf(broken, FinishReason::kError);
  EXPECT_STREQ(broken->status().ending.error->what(), "too many states");
  EXPECT_EQ(answerOf(before), toyAnswer({1}, 9));
  EXPECT_EQ(answerOf(after), toyAnswer({3}, 9));
}

TEST_F(EngineTest, GoesOnAfterAStepThrows) {
  const auto broken = submit(Tokens(60, kBreaksTheStep), 4);
  const auto queued = submit(Tokens(60, 1), 4);
  answerOf(broken, FinishReason::kError);
  EXPECT_STREQ(broken->status().ending.error->what(), "the device is lost");
  EXPECT_EQ(answerOf(queued), toyAnswer(Tokens(60, 1), 4));
}

TEST_F(EngineTest, RefusesABadJobAtTheDoor) {
  EXPECT_THAT([&] { submit({}, 1); }, failsWith(ErrorKind::kInvalidInput, "empty"));
  EXPECT_THAT(([&] { submit({1, 104}, 1); }), failsWith(ErrorKind::kInvalidInput, "104", "0 to 103"));
  EXPECT_THAT([&] { submit({-1}, 1); }, failsWith(ErrorKind::kInvalidInput, "-1"));
  EXPECT_THAT([&] { submit({1}, 0); }, failsWith(ErrorKind::kInvalidInput, "max_generate_length"));
  EXPECT_THAT([&] { submit(Tokens(9120, 1), 1); }, failsWith(ErrorKind::kCapacity, "9,120", "64", "--context"));
  EXPECT_THAT([&] { submit(Tokens(64, 1), 1); }, failsWith(ErrorKind::kCapacity, "the answer included"));
  const Job biased{.prompt = {1}, .sampling = {.logitBias = {{104, 1}}}};
  EXPECT_THAT([&] { submit(biased); }, failsWith(ErrorKind::kInvalidInput, "logit_bias", "104"));
}

TEST_F(EngineTest, ForcesTheClosingTagOnceTheThinkingBudgetIsSpent) {
  constexpr int32_t kClose = 100;
  // The model opens the thought with its second token.
  Tokens history = toyAnswer({5}, 2 + 3);
  Job job = greedy({5}, 8);
  job.thinking = ThinkingBudget{.openTag = history[1], .closeTag = kClose, .tokensLeft = 3};
  history.insert(history.begin(), 5);
  history.push_back(kClose);
  for (const int32_t token : toyAnswer(history, 2)) history.push_back(token);
  EXPECT_EQ(answerOf(submit(std::move(job))), Tokens(history.begin() + 1, history.end()));
}

TEST_F(EngineTest, ForcesNothingAfterTheModelHasClosedItsThought) {
  const Tokens whole = toyAnswer({5}, 8);
  Job job = greedy({5}, 8);
  job.thinking = ThinkingBudget{.openTag = 100, .closeTag = whole[1], .tokensLeft = 3, .thinking = true};
  EXPECT_EQ(answerOf(submit(std::move(job))), whole);
}

}  // namespace
}  // namespace reprise::testing
