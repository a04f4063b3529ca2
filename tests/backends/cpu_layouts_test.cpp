// What the CPU back end lays out differently once a step or a page is large.
#include <algorithm>
#include <cmath>

#include "backends/harness.h"

namespace reprise::testing {
namespace {

// Three choices each make several waves on one thread, and other waves on three.
constexpr int kManyRows = 500;

TEST_P(OpSuite, GivesExpertsTheSameBitsWhereverTheirWavesEnd) {
  const Value x = input(32);
  const Program program =
      b.finish(b.experts(x, b.linear(x, weights(9, 32)), experts(9, 32, 32, DType::kQ80), 3, true, Activation::kSilu));
  const std::vector<float> rowByRow = runCpu(program, {.tokens = kManyRows, .chunk = 1});
  for (const int threads : {1, 3}) EXPECT_TRUE(runCpu(program, {.tokens = kManyRows, .threads = threads}) == rowByRow);
}

TEST_P(OpSuite, FinishesALongStepWhoseRouterGivesNan) {
  const Value x = b.embedTokens(random.fromValues(std::vector<float>(kTokens * 32, NAN), 32));
  const Program program =
      b.finish(b.experts(x, b.linear(x, weights(5, 32)), experts(5, 32, 32, DType::kF32), 3, true, Activation::kSilu));
  const std::vector<float> logits = runCpu(program, {.tokens = kManyRows, .threads = 1});
  EXPECT_TRUE(std::ranges::all_of(logits, [](float logit) { return std::isnan(logit); }));
}

TEST_P(OpSuite, AttendsWithTheSameBitsFromPaddedPages) {
  // In fp32, 32 tokens of this width fill the smallest page that is padded.
  constexpr int kWidth = 8 * 128;
  const Program program = b.finish(b.attention(input(kWidth), input(kWidth), input(kWidth), {128, 0.1F}));
  const std::vector<float> unpadded = runCpu(program, {.tokens = 70, .pageSize = 16});
  EXPECT_TRUE(runCpu(program, {.tokens = 70, .chunk = 3, .pageSize = 32, .moveAt = 40}) == unpadded);
}

}  // namespace
}  // namespace reprise::testing
