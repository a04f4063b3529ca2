#include <gtest/gtest.h>

#include "formats/checkpoint.h"
#include "models/model_fixture.h"

namespace reprise::testing {
namespace {

// Each weight may be off by a half's rounding, 2^-11 of the largest in its group.
constexpr float kPackedTolerance = 1e-2F;

TEST(QuantizedModels, GiveTheLogProbabilitiesOfTheirDequantisedWeights) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(REPRISE_FIXTURES "/quantized")) {
    const Case expected{(entry.path() / "reference").string()};
    EXPECT_LT(errorAgainst(expected, openCheckpoint(entry.path())), kPackedTolerance) << entry.path();
    ++count;
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace reprise::testing
