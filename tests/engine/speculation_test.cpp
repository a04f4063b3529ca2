#include <gmock/gmock.h>

#include <set>

#include "engine/scripted_drafter.h"
#include "engine/speculation/drafters.h"
#include "engine/toy_engine.h"

namespace reprise::testing {
namespace {

using ::testing::FieldsAre;

// Allows the tokens from 0 to 31 alone, and ends the answer after some.
class Narrow : public TokenConstraint {
 public:
  explicit Narrow(Tokens& seen) : seen_(seen) {}

  std::span<const uint32_t> allowed() override { return mask_; }
  void accept(int32_t token) override { seen_.push_back(token); }
  bool finished() const override { return seen_.size() == 25; }

 private:
  Tokens& seen_;
  std::array<uint32_t, 4> mask_ = {UINT32_MAX};
};

class Verifier : public EngineTest {
 protected:
  static MemoryPlan planFor(DraftSizes guesses) {
    MemoryPlan plan = toyPlan(8);
    plan.limits.maxOutputs = 8;
    plan.guesses = guesses;
    return plan;
  }

  // Guesses what the toy model would pick, but at the places in the answer that are `wrong`.
  void draft(DraftSizes guesses, const std::set<int>& wrong = {}) {
    const auto script = [=](const Sequence& sequence) {
      Tokens history(sequence.request().tokens().begin(), sequence.request().tokens().end());
      history.insert(history.end(), sequence.guesses().begin(), sequence.guesses().end());
      const bool errs = wrong.contains(static_cast<int>(history.size()) - sequence.request().promptLength());
      return Guess{errs ? 100 : toyNext(history), 0.9F};
    };
    engine = makeEngine(planFor(guesses), std::make_unique<ScriptedDrafter>(script));
  }
};

TEST_F(Verifier, KeepsTheGuessesBeforeTheFirstWrongOneAndAddsATokenOfItsOwn) {
  draft({.most = 3, .fixed = true}, {6, 7});
  const auto channel = submit({1, 2}, 14);
  EXPECT_EQ(answerOf(channel), toyAnswer({1, 2}, 14));
  // The steps give tokens 0, 1-4, 5-6, 7, 8-11 and 12-13.
  EXPECT_EQ(gate.steps(), (Steps{{2}, {4}, {4}, {4}, {4}, {2}}));
  EXPECT_THAT(channel->status().ending.speculation, FieldsAre(5, 13, 3 + 1 + 0 + 3 + 1));
  const LLMGenerationMetrics metrics = engine->metrics().generation;
  EXPECT_THAT((std::array{metrics.generatedTokens, metrics.draftSteps, metrics.draftedTokens, metrics.acceptedTokens}),
              ::testing::ElementsAre(14, 5, 13, 8));
  EXPECT_EQ(engine->metrics().prefill.computedTokens, 2);
}

TEST_F(Verifier, StopsAtAnEndTokenAndAtTheEndOfTheContext) {
  draft({.most = 7, .fixed = true});
  const Tokens whole = toyAnswer({5}, 4);
  Job job = greedy({5}, 40);
  job.endTokens = {whole.back()};
  EXPECT_EQ(answerOf(submit(std::move(job)), FinishReason::kEndId), whole);
  EXPECT_EQ(answerOf(submit(Tokens(60, 1), INT64_MAX)), toyAnswer(Tokens(60, 1), 4));
}

TEST_F(Verifier, CachesOnlyWhatWasAccepted) {
  draft({.most = 5, .fixed = true}, {3, 9, 10, 17});
  Tokens history = {1, 2, 3};
  for (const int32_t token : answerOf(submit(history, 20))) history.push_back(token);
  const auto next = submit(history, 9);
  EXPECT_EQ(answerOf(next), toyAnswer(history, 9));
  EXPECT_EQ(next->reused(), 22);
}

TEST_F(Verifier, SharesTheRowsThatAreLeftAndSkipsARequestThatOptsOut) {
  draft({.most = 4, .fixed = true});
  Job plain = greedy({2}, 9);
  plain.speculates = false;
  Arrivals arrivals;
  const std::vector channels = {engine->add(arrivals, greedy({1}, 9)), engine->add(arrivals, std::move(plain)),
                                engine->add(arrivals, greedy({3}, 9))};
  engine->submit(arrivals);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(answerOf(channels[i]), toyAnswer({i + 1}, 9));
  EXPECT_EQ(gate.steps()[1], (std::vector{4, 1, 3}));
  EXPECT_THAT(channels[1]->status().ending.speculation, FieldsAre(0, 0, 0));
}

TEST_F(Verifier, GivesTheSameAnswersFromAPoolFarSmallerThanTheLoad) {
  draft({.most = 5, .fixed = true}, {2, 8, 9, 15, 23, 30});
  std::vector<std::shared_ptr<Channel>> channels;
  for (int i = 1; i <= 20; ++i) channels.push_back(submit(Tokens(i, i), 40));
  for (int i = 1; i <= 20; ++i) EXPECT_EQ(answerOf(channels[i - 1]), toyAnswer(Tokens(i, i), 40));
  EXPECT_GT(engine->metrics().generation.preemptions, 0);
  EXPECT_GT(engine->metrics().generation.acceptedTokens, 300);
  EXPECT_EQ(answerOf(submit(Tokens(60, 99), 4)), toyAnswer(Tokens(60, 99), 4)) << "it needs every page";
}

TEST_F(Verifier, ShowsAConstraintOnlyTheTokensOfTheAnswer) {
  Tokens history = {5};
  // Among equal logits, the lowest id wins.
  for (int i = 0; i < 25; ++i) history.push_back(toyNext(history) < 32 ? toyNext(history) : 0);
  draft({.most = 4, .fixed = true});
  Tokens seen;
  Job job = greedy({5}, 50);
  job.constraint = std::make_shared<Narrow>(seen);
  EXPECT_EQ(answerOf(submit(std::move(job)), FinishReason::kEndId), Tokens(history.begin() + 1, history.end()));
  EXPECT_EQ(seen, Tokens(history.begin() + 1, history.end()));
  EXPECT_GT(engine->metrics().generation.acceptedTokens, 0);
}

TEST_F(Verifier, ClosesAThoughtInTheMiddleOfADraftThatWouldHaveHeld) {
  constexpr int32_t kClose = 100;
  Tokens history = toyAnswer({5}, 3);
  history.insert(history.begin(), 5);
  history.push_back(kClose);
  for (const int32_t token : toyAnswer(history, 6)) history.push_back(token);
  draft({.most = 6, .fixed = true});
  Job job = greedy({5}, 10);
  job.thinking = ThinkingBudget{.openTag = 99, .closeTag = kClose, .tokensLeft = 3, .thinking = true};
  EXPECT_EQ(answerOf(submit(std::move(job))), Tokens(history.begin() + 1, history.end()));
}

TEST_F(Verifier, StopsVerifyingADrafterThatIsAlwaysWrong) {
  std::set<int> everywhere;
  for (int place = 0; place < 64; ++place) everywhere.insert(place);
  draft({.most = 7}, everywhere);
  for (int32_t token = 1; token <= 3; ++token) answerOf(submit({token}, 60));
  const auto channel = submit({4}, 60);
  EXPECT_EQ(answerOf(channel), toyAnswer({4}, 60));
  EXPECT_GT(engine->metrics().generation.draftedTokens, 0);
  EXPECT_EQ(channel->status().ending.speculation.drafted, 0);
}

TEST_F(Verifier, AnswersWithoutADrafterThatThrows) {
  const auto script = [](const Sequence& sequence) {
    if (sequence.generated() > 3 && sequence.guesses().size() == 1) throw std::runtime_error("the device is lost");
    return Guess{100, 1};
  };
  engine = makeEngine(planFor({.most = 2, .fixed = true}), std::make_unique<ScriptedDrafter>(script));
  const auto channel = submit({1}, 20);
  EXPECT_EQ(answerOf(channel), toyAnswer({1}, 20));
  EXPECT_THAT(channel->status().ending.speculation, FieldsAre(4, 3 * 2 + 1, 0));
}

TEST_F(Verifier, CancelsWithinAStepAndKeepsWhatWasAccepted) {
  draft({.most = 3, .fixed = true}, {7});
  const auto channel = submit({1}, 60);
  gate.runInto(3);
  channel->cancel();
  Tokens history = answerOf(channel, FinishReason::kCancelled);
  EXPECT_EQ(history, toyAnswer({1}, 1 + 4 + 3));
  history.insert(history.begin(), 1);
  EXPECT_EQ(answerOf(submit(history, 9)), toyAnswer(history, 9));
}

TEST_F(Verifier, QuotesAnAnswerThatStandsInThePrompt) {
  engine = makeEngine(planFor({.most = 4, .fixed = true}), makeNgramDrafter());
  Job job = greedy({1, 2, 7, 7, 7, 3}, 18);
  job.sampling.logitBias = {{7, 100}};
  const auto channel = submit(std::move(job));
  EXPECT_EQ(answerOf(channel), Tokens(18, 7));
  // The pair stands at the end after two tokens. From there the period of one runs on through each draft.
  EXPECT_THAT(channel->status().ending.speculation.accepted, ::testing::Ge(10));
  EXPECT_EQ(gate.steps()[1], std::vector{1});
}

}  // namespace
}  // namespace reprise::testing
