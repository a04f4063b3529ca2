#include "engine/engine.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <condition_variable>
#include <mutex>
#include <vector>

#include "support/expect_error.h"

namespace reprise {
namespace {

using ::testing::ElementsAre;
using testing::failsWith;
using Tokens = std::vector<int32_t>;
using Steps = std::vector<std::vector<int>>;

constexpr int kVocabulary = 104;
constexpr int32_t kGivesNan = 101;
constexpr int32_t kBreaksTheStep = 102;

// Depends on every token and its place, so that a wrong page changes the answer.
int32_t toyNext(const Tokens& history) {
  int64_t hash = 0;
  for (const int32_t token : history) hash = (hash * 31 + token + 1) % 1'000'003;
  return static_cast<int32_t>(hash % 97);
}

Tokens toyAnswer(Tokens history, int count) {
  for (int i = 0; i < count; ++i) history.push_back(toyNext(history));
  return {history.end() - count, history.end()};
}

// Holds the engine inside a step, so that a test decides what arrives between which steps.
class Gate {
 public:
  void pass(const StepInputs& inputs) {
    std::unique_lock lock(mutex_);
    steps_.emplace_back();
    for (const auto& sequence : inputs.sequences()) steps_.back().push_back(sequence.rowCount);
    changed_.notify_all();
    changed_.wait(lock, [&] { return std::ssize(steps_) <= allowed_; });
  }
  void allow(int steps) {
    const std::lock_guard lock(mutex_);
    allowed_ = steps;
    changed_.notify_all();
  }
  void open() { allow(INT_MAX); }
  // Returns with the engine held inside this step, counted from 1.
  void runInto(int step) {
    allow(step - 1);
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return std::ssize(steps_) == step; });
  }
  std::vector<std::vector<int>> steps() {
    const std::lock_guard lock(mutex_);
    return steps_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int allowed_ = 0;
  std::vector<std::vector<int>> steps_;  // the rows of each sequence
};

// Keeps tokens in the pages, where a real model keeps keys and values.
class ToyModel : public Executable {
 public:
  ToyModel(const StepLimits& limits, Gate& gate)
      : gate_(gate), pages_(limits.pages[0], Tokens(limits.pageSize)), pageSize_(limits.pageSize) {}

  Logits step(const StepInputs& inputs, std::span<double> /*opSeconds*/) override {
    gate_.pass(inputs);
    const auto slot = [&](int row, int position) -> int32_t& {
      return pages_.at(static_cast<size_t>(inputs.pagesOfRow(row, 0)[position / pageSize_]))[position % pageSize_];
    };
    if (std::ranges::count(inputs.tokens(), kBreaksTheStep) > 0) throw std::runtime_error("the device is lost");
    for (int row = 0; row < inputs.rows(); ++row) slot(row, inputs.positions()[row]) = inputs.tokens()[row];
    logits_.clear();
    for (const int row : inputs.outputRows()) {
      Tokens history;
      for (int position = 0; position <= inputs.positions()[row]; ++position) history.push_back(slot(row, position));
      logits_.resize(logits_.size() + kVocabulary);
      logits_.end()[toyNext(history) - kVocabulary] = std::ranges::count(history, kGivesNan) > 0 ? NAN : 1;
    }
    return {logits_.data(), kVocabulary, kVocabulary};
  }
  void copyState(int /*pool*/, int32_t from, int32_t to) override { pages_.at(to) = pages_.at(from); }
  void readState(int /*pool*/, int32_t /*block*/, std::span<std::byte> /*bytes*/) override { FAIL() << "no disk"; }
  void writeState(int /*pool*/, int32_t /*block*/, std::span<const std::byte> /*bytes*/) override {
    FAIL() << "no disk";
  }

 private:
  Gate& gate_;
  std::vector<Tokens> pages_;
  int pageSize_;
  std::vector<float> logits_;
};

class EngineTest : public ::testing::Test {
 protected:
  std::unique_ptr<Engine> makeEngine(int prefillChunk) {
    // The pool holds just one context.
    const MemoryPlan plan{
        .limits = {.maxRows = 8, .maxOutputs = 3, .maxSequences = 3, .context = 64, .pageSize = 4, .pages = {16}},
        .prefillChunk = prefillChunk,
        .pools = {{.blockBytes = 4 * sizeof(int32_t)}}};
    const Program program{.values = {{.width = kVocabulary}}, .pageGroups = {Reach{}}};
    return std::make_unique<Engine>(std::make_unique<ToyModel>(plan.limits, gate), program, plan);
  }

  void TearDown() override { gate.open(); }

  static Job greedy(const Tokens& prompt, int64_t maxTokens) {
    return {.prompt = prompt, .sampling = {.temperature = 0}, .maxTokens = maxTokens};
  }
  std::shared_ptr<Channel> submit(const Tokens& prompt, int64_t maxTokens) { return submit(greedy(prompt, maxTokens)); }
  std::shared_ptr<Channel> submit(Job job) {
    Arrivals arrivals;
    std::shared_ptr<Channel> channel = engine->add(arrivals, std::move(job));
    engine->submit(arrivals);
    return channel;
  }
  // The rows of each sequence in each step, for prompts of these lengths that share nothing and arrive together.
  Steps stepsFor(const std::vector<int>& lengths, int64_t maxTokens) {
    Arrivals arrivals;
    std::vector<std::shared_ptr<Channel>> channels;
    int32_t token = 0;
    for (const int length : lengths)
      channels.push_back(engine->add(arrivals, greedy(Tokens(length, ++token), maxTokens)));
    engine->submit(arrivals);
    for (const auto& channel : channels) answerOf(channel);
    return gate.steps();
  }
  Tokens answerOf(const std::shared_ptr<Channel>& channel, FinishReason reason = FinishReason::kLength) {
    gate.open();
    const Channel::Status status = channel->waitForEnd();
    EXPECT_EQ(status.ending.reason, reason);
    const std::span<const int32_t> tokens = channel->tokens({}, status.written);
    return {tokens.begin(), tokens.end()};
  }

  Gate gate;
  std::unique_ptr<Engine> engine = makeEngine(8);
};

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
  engine = makeEngine(2);
  EXPECT_EQ(stepsFor({2, 4}, 3), (Steps{{2}, {1, 2}, {1, 2}, {1}, {1}}));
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
}  // namespace reprise
