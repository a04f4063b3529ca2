#include <gmock/gmock.h>

#include <cmath>
#include <random>
#include <vector>

#include "backends/cuda/readback.h"
#include "base/numbers.h"
#include "engine/sampler.h"
#include "program/arena.h"

namespace reprise::testing {
namespace {

using ::testing::ElementsAre;

// Copies of one row of logits on a device.
struct DeviceLogits {
  DeviceLogits(std::vector<float> row, int rows)
      : rows(rows),
        stride(roundUp(static_cast<int>(row.size()), ArenaPlan::kRowAlignment)),
        logits(0, sizeof(float) * stride * rows),
        readback(stream, static_cast<int>(row.size()), rows) {
    row.resize(stride, NAN);
    for (int i = 0; i < rows; ++i)
      stream.upload(logits.as<float>() + i * row.size(), row.data(), sizeof(float) * stride);
  }

  void fetch() {
    readback.enqueue(logits.as<float>(), stride, rows);
    stream.synchronize();
  }

  cuda::Stream stream{0};
  int rows;
  int stride;
  cuda::DeviceBuffer logits;
  cuda::Readback readback;
};

std::vector<Picked> pickAll(const std::vector<float>& row, const std::vector<PickOrder>& orders) {
  const int count = static_cast<int>(orders.size());
  DeviceLogits device(row, count);
  for (int i = 0; i < count; ++i) device.readback.order(i, orders[i]);
  device.fetch();
  std::vector<Picked> picks(count);
  for (int i = 0; i < count; ++i) picks[i] = device.readback.picked(i);
  return picks;
}

std::vector<int32_t> tokensAt(const std::vector<float>& row, PickOrder order, const std::vector<double>& shares) {
  std::vector<PickOrder> orders(shares.size(), order);
  for (size_t i = 0; i < shares.size(); ++i) orders[i].share = shares[i];
  std::vector<int32_t> tokens;
  for (const Picked& picked : pickAll(row, orders)) tokens.push_back(picked.token);
  return tokens;
}

std::vector<float> randomRow(int size) {
  std::mt19937 random(size);
  std::normal_distribution<float> normal(0, 3);
  std::vector<float> row(size);
  for (float& logit : row) logit = normal(random);
  return row;
}

constexpr double kLastShare = 1 - 0x1p-53;
const std::vector<float> kTenths = {std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};

TEST(DevicePick, GivesEachTokenItsShareInOrderOfId) {
  EXPECT_THAT(tokensAt(kTenths, {.temperature = 1}, {0, 0.099, 0.101, 0.499, 0.501, 0.699, 0.701, kLastShare}),
              ElementsAre(0, 0, 1, 1, 2, 2, 3, 3));
  // Squared, they are 1, 16, 4 and 9 thirtieths.
  EXPECT_THAT(tokensAt(kTenths, {.temperature = 0.5F}, {0.03, 0.04, 0.56, 0.57}), ElementsAre(0, 1, 1, 2));
}

TEST(DevicePick, CutsByRankThenByMassThenByWeight) {
  // Each leaves 0.4 and 0.3, which meet at 4/7.
  for (const PickOrder order : {PickOrder{.temperature = 1, .topK = 2},
                                {.temperature = 1, .topP = 0.65F},
                                {.temperature = 1, .minP = 0.6F},
                                {.temperature = 1, .topP = 0.75F, .topK = 3}}) {
    EXPECT_THAT(tokensAt(kTenths, order, {0, 0.57, 0.58, kLastShare}), ElementsAre(1, 1, 3, 3));
  }
  EXPECT_THAT(tokensAt(kTenths, {.temperature = 1, .topP = 0}, {0, kLastShare}), ElementsAre(1, 1));
  EXPECT_THAT(tokensAt(kTenths, {.temperature = 1, .minP = 1}, {0, kLastShare}), ElementsAre(1, 1));
}

TEST(DevicePick, GivesTiesToTheLowerId) {
  std::vector<float> row(1500, -3);
  row[1400] = row[600] = -0.0F;
  row[700] = row[1499] = 0.0F;
  EXPECT_THAT(tokensAt(row, {}, {0.9}), ElementsAre(600));
  EXPECT_THAT(tokensAt(row, {.temperature = 1, .topK = 3}, {0, 0.5, kLastShare}), ElementsAre(600, 700, 1400));
}

TEST(DevicePick, AgreesWithTheHostsSampler) {
  for (const int size : {7, 311, 70001}) {
    const std::vector<float> row = randomRow(size);
    Sampler sampler(size);
    std::vector<PickOrder> orders;
    std::vector<int32_t> expected;
    for (SamplingParams params : {SamplingParams{.temperature = 0},
                                  {.temperature = 1},
                                  {.temperature = 0.7F, .topK = 50},
                                  {.temperature = 1.5F, .topK = 1000, .topP = 0.8F},
                                  {.temperature = 0.6F, .topP = 0.9F},
                                  {.temperature = 2, .minP = 0.05F}}) {
      params.onDevice = true;
      for (params.seed = 0; params.seed < 2; ++params.seed) {
        orders.push_back(pickOrderOf(params, 0));
        expected.push_back(sampler.sample(row, params, {}, 0));
      }
    }
    const std::vector<Picked> picks = pickAll(row, orders);
    for (size_t i = 0; i < picks.size(); ++i) EXPECT_EQ(picks[i].token, expected[i]) << size << ", order " << i;
  }
}

TEST(DevicePick, ScoresTheUntouchedLogits) {
  for (const int size : {7, 5000}) {
    const std::vector<float> row = randomRow(size);
    const Picked picked = pickAll(row, {{.share = 0.9, .temperature = 3, .logprobs = kMaxPickedLogprobs}}).front();
    Sampler sampler(size);
    const TokenScore expected = sampler.score(row, picked.token, kMaxPickedLogprobs);
    EXPECT_NEAR(picked.logprob, expected.logprob, 1e-5);
    for (size_t i = 0; i < expected.likeliest.size(); ++i) {
      EXPECT_EQ(picked.likeliest[i].id, expected.likeliest[i].id);
      EXPECT_NEAR(picked.likeliest[i].logprob, expected.likeliest[i].logprob, 1e-5);
    }
  }
}

TEST(DevicePick, ReportsALogitThatIsNotFinite) {
  for (const float bad : {NAN, -NAN, INFINITY, -INFINITY}) {
    std::vector<float> row = randomRow(900);
    row[777] = bad;
    EXPECT_THAT(tokensAt(row, {.temperature = 1}, {0.5}), ElementsAre(-1));
  }
}

TEST(DevicePick, StillBringsTheLogitsOfTheOtherRows) {
  DeviceLogits device(kTenths, 5);
  device.readback.order(1, {});
  device.readback.order(2, {.keepsLogits = true});
  device.readback.order(3, {});
  device.fetch();
  for (const int row : {0, 2, 4}) EXPECT_TRUE(std::ranges::equal(device.readback.logits()[row], kTenths));
  for (const int row : {1, 2, 3}) EXPECT_EQ(device.readback.picked(row).token, 1);
}

}  // namespace
}  // namespace reprise::testing
