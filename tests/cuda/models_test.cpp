// Whole tiny models on the CUDA back end.
#include <algorithm>
#include <cmath>

#include "backends/cuda/cuda_backend.h"
#include "backends/harness.h"
#include "models/model_fixture.h"
#include "support/tiny_families.h"

namespace reprise::testing {
namespace {

std::string nameOf(const ::testing::TestParamInfo<std::string>& info) { return info.param; }

using Family = ::testing::TestWithParam<std::string>;
INSTANTIATE_TEST_SUITE_P(Cuda, Family, ::testing::ValuesIn(tinyFamilies()), nameOf);

TEST_P(Family, MatchesTransformers) {
  const Case model{GetParam()};
  EXPECT_LT(errorAgainst(model, model.open(), *makeCudaBackend({})), kTolerance);
}

// Dense, with windows, with each kind of recurrence, and with experts.
using KindOfModel = ::testing::TestWithParam<std::string>;
INSTANTIATE_TEST_SUITE_P(Cuda, KindOfModel,
                         ::testing::Values("qwen3", "gemma3", "qwen3_5", "granitemoehybrid", "qwen3_moe"), nameOf);

TEST_P(KindOfModel, GivesTheSameBitsInAnyBatchAndChunks) {
  constexpr int kLength = 20;
  const auto backend = makeCudaBackend({});
  for (const auto& [precision, kv] : {std::pair(Precision::kStored, KvType::kF16), {Precision::kQ4, KvType::kQ8}}) {
    const Program program = buildModel(Case{GetParam()}.open(), precision).program;
    const std::vector<float> whole = feed(*backend, program, {.tokens = kLength, .kv = kv});
    ASSERT_TRUE(std::ranges::all_of(whole, [](float logit) { return std::isfinite(logit); }));
    for (const Feeding feeding : {Feeding{.tokens = kLength, .chunk = 1, .pageSize = 4, .kv = kv},
                                  Feeding{.tokens = kLength, .chunk = 7, .mates = 3, .kv = kv, .moveAt = 9}}) {
      EXPECT_TRUE(feed(*backend, program, feeding) == whole) << "chunks of " << feeding.chunk;
    }
  }
}

}  // namespace
}  // namespace reprise::testing
