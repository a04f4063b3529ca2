#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>

#include "fuzz/mutator.h"
#include "fuzz/targets.h"

namespace reprise::testing {
namespace {

class SeededFuzz : public ::testing::TestWithParam<size_t> {};

TEST_P(SeededFuzz, TakesItsSeedsAndSurvivesChangesToThem) {
  const FuzzTarget& target = fuzzTargets()[GetParam()];
  const std::vector<std::string> seeds = target.seeds();
  for (const std::string& seed : seeds) ASSERT_NO_THROW(target.parse(seed)) << seed.substr(0, 200);

  const char* wanted = std::getenv("REPRISE_FUZZ_RUNS");
  const int64_t runs = wanted == nullptr ? 1000 : std::stoll(wanted);
  Mutator mutator(std::mt19937_64::default_seed);
  int64_t accepted = 0;
  for (int64_t run = 0; run < runs; ++run) {
    const std::string input = mutator.changed(seeds[mutator.below(seeds.size())]);
    try {
      accepted += target.accepts(input) ? 1 : 0;
    } catch (const std::exception& error) {
      const std::string file = fmt::format("{}finding-{}-{}", ::testing::TempDir(), target.name, run);
      std::ofstream(file, std::ios::binary) << input;
      FAIL() << error.what() << "\nThe input is in " << file;
    }
  }
  EXPECT_LT(accepted, runs);
  RecordProperty("accepted", static_cast<int>(accepted));
}

INSTANTIATE_TEST_SUITE_P(Parsers, SeededFuzz, ::testing::Range<size_t>(0, fuzzTargets().size()),
                         [](const auto& info) { return std::string(fuzzTargets()[info.param].name); });

}  // namespace
}  // namespace reprise::testing
