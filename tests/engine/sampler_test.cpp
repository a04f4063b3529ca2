#include "engine/sampler.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <set>
#include <vector>

#include "support/expect_error.h"

namespace reprise {
namespace {

using ::testing::ElementsAre;
using testing::failsWith;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

std::vector<float> randomLogits(int count, float spread) {
  std::mt19937 random(count);
  std::normal_distribution<float> normal(-3, spread);
  std::vector<float> logits(count);
  for (float& logit : logits) logit = normal(random);
  return logits;
}

std::vector<int> idsByRank(const std::vector<float>& logits) {
  std::vector<int> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::stable_sort(ids, [&](int a, int b) { return logits[a] > logits[b]; });
  return ids;
}

// The warpers of `transformers`, one after another, on a full sort in double precision.
std::vector<double> expectedProbabilities(const std::vector<float>& logits, const SamplingParams& params) {
  const std::vector<int> ids = idsByRank(logits);
  std::vector<double> p(logits.size());
  const auto normalize = [&] {
    const double total = std::accumulate(p.begin(), p.end(), 0.0);
    for (double& value : p) value /= total;
  };
  const size_t kept = params.topK > 0 ? std::min<size_t>(params.topK, ids.size()) : ids.size();
  for (size_t rank = 0; rank < kept; ++rank) p[ids[rank]] = std::exp(double{logits[ids[rank]]} / params.temperature);
  normalize();
  double tail = 0;
  for (size_t rank = kept - 1; rank > 0; --rank) {
    tail += p[ids[rank]];
    if (tail <= 1 - params.topP) p[ids[rank]] = 0;
  }
  std::ranges::replace_if(
      p, [least = params.minP * p[ids[0]]](double value) { return value < least; }, 0.0);
  normalize();
  return p;
}

int32_t pick(const std::vector<float>& logits, const SamplingParams& params, const std::vector<int32_t>& history = {},
             size_t promptLength = 0) {
  return Sampler(static_cast<int>(logits.size())).sample(logits, params, history, promptLength);
}

std::vector<int> countDraws(const std::vector<float>& logits, SamplingParams params, int draws) {
  Sampler sampler(static_cast<int>(logits.size()));
  std::vector<int> counts(logits.size());
  for (int seed = 0; seed < draws; ++seed) {
    params.seed = seed;
    ++counts[sampler.sample(logits, params, {}, 0)];
  }
  return counts;
}

std::set<int> drawnIds(const std::vector<float>& logits, const SamplingParams& params) {
  const std::vector<int> counts = countDraws(logits, params, 500);
  std::set<int> ids;
  for (int id = 0; id < std::ssize(counts); ++id) {
    if (counts[id] > 0) ids.insert(id);
  }
  return ids;
}

TEST(Sampler, DrawsFromTheDistributionOfTheSettings) {
  constexpr int kDraws = 20'000;
  const std::vector<float> logits = randomLogits(400, 2);
  const std::vector<SamplingParams> cases = {
      {},
      {.temperature = 0.5F},
      {.temperature = 3, .topK = 3},  // fewer than the blocks
      {.temperature = 3, .topK = 40},
      {.topK = 5000},
      {.temperature = 1.5F, .topP = 0.4F},
      {.topP = 0},
      {.temperature = 2, .minP = 0.3F},
      {.minP = 1},
      {.temperature = 2, .topK = 20, .topP = 0.6F},
      {.temperature = 2, .topK = 30, .topP = 0.9F, .minP = 0.4F},
      {.temperature = 2, .topP = 0.2F, .minP = 0.1F},
      {.temperature = 2, .topP = 0.9F, .minP = 0.4F},
  };
  for (const SamplingParams& params : cases) {
    const std::vector<double> p = expectedProbabilities(logits, params);
    const std::vector<int> counts = countDraws(logits, params, kDraws);
    for (size_t id = 0; id < p.size(); ++id) {
      // Five standard deviations, and some room for the rare tokens, whose counts are far from normal.
      const double tolerance = p[id] == 0 ? 0 : 5 * std::sqrt(kDraws * p[id] * (1 - p[id])) + 3;
      ASSERT_NEAR(counts[id], kDraws * p[id], tolerance) << "token " << id << " of case " << &params - cases.data();
    }
  }
}

TEST(Sampler, FindsTheBestTokenAtAnyPlace) {
  for (const int size : {1, 127, 128, 129, 1000}) {
    for (const int best : {0, size / 2, size - 1}) {
      std::vector<float> logits(size, -50);
      logits[best] = -20;
      EXPECT_EQ(pick(logits, {.temperature = 0}), best);
      EXPECT_EQ(pick(logits, {.temperature = 1e-40F}), best);
      EXPECT_EQ(pick(logits, {.temperature = 1e-5F, .topP = 0.5F}), best);
      EXPECT_EQ(pick(logits, {.temperature = 100, .topK = 1}), best);
    }
  }
}

TEST(Sampler, BreaksTiesByTheLowerId) {
  std::vector<float> logits(1000, -100);
  for (const int id : {900, 130, 131, 600}) logits[id] = 1;
  EXPECT_EQ(pick(logits, {.temperature = 0}), 130);
  EXPECT_THAT(drawnIds(logits, {.topK = 3}), ElementsAre(130, 131, 600));
  EXPECT_THAT(drawnIds(logits, {.topP = 0.5F}), ElementsAre(130, 131));
}

TEST(Sampler, ReportsTheModelsOwnLogProbabilitiesBestFirst) {
  std::vector<float> logits = randomLogits(151'936, 3);
  logits[70'000] = logits[5] = 12;
  const std::vector<int> ids = idsByRank(logits);
  double total = 0;
  for (const double logit : logits) total += std::exp(logit);

  Sampler sampler(151'936);
  const std::vector<int32_t> history = {5};
  const SamplingParams params{
      .logitBias = {{9, 100}}, .repetitionPenalty = 2, .temperature = 0.3F, .topK = 2, .numLogprobs = 50};
  EXPECT_EQ(sampler.sample(logits, params, history, 1), 9);
  const TokenScore score = sampler.score(logits, 9, params.numLogprobs);
  EXPECT_NEAR(score.logprob, logits[9] - std::log(total), 2e-6);
  ASSERT_EQ(score.likeliest.size(), 50);
  for (size_t rank = 0; rank < 50; ++rank) {
    EXPECT_EQ(score.likeliest[rank].id, ids[rank]);
    EXPECT_NEAR(score.likeliest[rank].logprob, logits[ids[rank]] - std::log(total), 1e-6);
  }
}

TEST(Sampler, ReportsNoMoreLogProbabilitiesThanThereAreTokens) {
  Sampler sampler(3);
  EXPECT_EQ(sampler.score(std::vector<float>{0, 1, -200}, 0, 9).likeliest.size(), 3);
}

TEST(Sampler, NeverPicksAForbiddenTokenHoweverLikely) {
  std::vector<float> logits(70, 50);
  logits[3] = logits[69] = -50;
  const std::vector<uint32_t> allowed = {1U << 3, 0, 1U << 5};
  Sampler sampler(70);
  for (SamplingParams params : std::vector<SamplingParams>{
           {}, {.temperature = 100}, {.topK = 5}, {.topP = 0.9F}, {.minP = 0.1F}, {.logitBias = {{0, 100}}}}) {
    std::set<int32_t> picked;
    for (params.seed = 0; params.seed < 50; ++params.seed)
      picked.insert(sampler.sample(logits, params, {}, 0, allowed));
    EXPECT_EQ(picked, (std::set<int32_t>{3, 69}));
  }
  EXPECT_EQ(sampler.sample(logits, {.temperature = 0}, {}, 0, allowed), 3);
}

TEST(Sampler, AppliesTheRepetitionPenaltyOnceToPromptAndAnswer) {
  const SamplingParams params{.repetitionPenalty = 2, .temperature = 0};
  EXPECT_EQ(pick({4, 2.1F}, params, {0}, 1), 1);
  EXPECT_EQ(pick({4, 1.9F}, params, {0, 0, 0}, 1), 0);
  EXPECT_EQ(pick({-1, -1.9F}, params, {0}, 0), 1);
  EXPECT_EQ(pick({-1, -2.1F}, params, {0, 0}, 0), 0);
}

TEST(Sampler, AppliesPresenceAndFrequencyPenaltiesToTheAnswerAlone) {
  const SamplingParams params{.presencePenalty = 1, .frequencyPenalty = 0.5F, .temperature = 0};
  EXPECT_EQ(pick({4, 3.9F}, params, {0, 0}, 2), 0);
  // 4 - 1 - 3 * 0.5
  EXPECT_EQ(pick({4, 1.4F}, params, {0, 0, 0, 0}, 1), 0);
  EXPECT_EQ(pick({4, 1.6F}, params, {0, 0, 0, 0}, 1), 1);
}

TEST(Sampler, AddsTheBiasBeforeThePenalties) {
  // (1 + 5) / 2, where the other order gives 5.5.
  const SamplingParams params{.logitBias = {{0, 5}}, .repetitionPenalty = 2, .temperature = 0};
  EXPECT_EQ(pick({1, 2.9F}, params, {0}, 1), 0);
  EXPECT_EQ(pick({1, 3.1F}, params, {0}, 1), 1);
}

TEST(Sampler, KeepsNothingFromOneCallToTheNext) {
  Sampler sampler(2);
  const std::vector<float> logits = {4, 3};
  const SamplingParams params{.frequencyPenalty = 2, .temperature = 0};
  EXPECT_EQ(sampler.sample(logits, params, std::vector<int32_t>{0}, 0), 1);
  EXPECT_EQ(sampler.sample(logits, params, std::vector<int32_t>{0}, 1), 0);
}

TEST(Sampler, RefusesALogitThatIsNotFiniteAtAnyPlace) {
  for (const float bad : {kNan, kInfinity, -kInfinity}) {
    for (int place = 0; place < 140; ++place) {
      std::vector<float> logits = randomLogits(140, 1);
      logits[place] = bad;
      ASSERT_THAT([&] { pick(logits, {.temperature = 0}); }, failsWith(ErrorKind::kInternal, "not finite")) << place;
    }
  }
}

TEST(Sampler, NamesTheSettingThatIsOutOfRange) {
  const std::vector<std::pair<SamplingParams, std::string>> cases = {
      {{.temperature = -1}, "temperature"},
      {{.temperature = kNan}, "temperature"},
      {{.topK = -2}, "top_k"},
      {{.topP = 1.5F}, "top_p"},
      {{.minP = -0.1F}, "min_p"},
      {{.repetitionPenalty = 0}, "repetition_penalty"},
      {{.presencePenalty = 3}, "presence_penalty"},
      {{.frequencyPenalty = -kInfinity}, "frequency_penalty"},
      {{.logitBias = {{7, 101}}}, "logit_bias of token 7"},
      {{.numLogprobs = -1}, "num_logprobs"},
      {{.numLogprobs = 1025}, "num_logprobs"},
  };
  for (const auto& one : cases) {
    EXPECT_THAT([&] { checkSampling(one.first); }, failsWith(ErrorKind::kInvalidInput, one.second));
  }
}

TEST(UniformRandom, IsUniformAndIndependentAlongEachCounter) {
  constexpr int kDraws = 32'000;
  for (int axis = 0; axis < 3; ++axis) {
    const auto quarter = [&](uint32_t i) {
      return static_cast<int>(4 * uniformRandom(axis == 0 ? i : 1, axis == 1 ? i : 1, axis == 2 ? i : 1));
    };
    std::vector<int> pairs(16);
    for (uint32_t i = 0; i < kDraws; ++i) ++pairs.at(4 * quarter(2 * i) + quarter(2 * i + 1));
    double chiSquared = 0;
    for (const int count : pairs) chiSquared += std::pow(count - kDraws / 16.0, 2) / (kDraws / 16.0);
    EXPECT_LT(chiSquared, 37.7) << "axis " << axis;  // the 99.9th percentile at 15 degrees of freedom
  }
}

TEST(UniformRandom, DoesNotTradeOneCounterForAnother) {
  std::set<double> values;
  for (uint32_t i = 0; i < 512; ++i) values.insert(uniformRandom(i % 8, i / 8 % 8, i / 64));
  EXPECT_EQ(values.size(), 512);
}

}  // namespace
}  // namespace reprise
