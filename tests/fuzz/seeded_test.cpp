#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <random>

#include "fuzz/targets.h"

namespace reprise::testing {
namespace {

constexpr std::string_view kWordBytes = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
constexpr std::array kEdgeValues = {"0",    "1",   "-1",   "3",    "31",   "65536", "2147483647",          "4294967296",
                                    "1e99", "0.5", "null", "true", "\"\"", "[]",    "9223372036854775807", "{}"};

// Blind changes, the same on every run. Most bytes of a model's file are weights, so places near the start are
// favoured.
class Mutator {
 public:
  std::string changed(std::string input) {
    for (size_t count = 1 + below(2); count > 0 && !input.empty(); --count) change(input);
    return input;
  }

  size_t below(size_t limit) { return random_() % limit; }

 private:
  size_t placeIn(const std::string& input) { return below(std::min(input.size(), size_t{512} << below(8))); }

  // The word or number at or after a place, as its start and length.
  std::pair<size_t, size_t> wordIn(const std::string& input, std::string_view starts) {
    const size_t inside = std::min(input.find_first_of(starts, placeIn(input)), input.size() - 1);
    const size_t start = input.find_last_not_of(kWordBytes, inside) + 1;
    return {start, std::min(input.find_first_not_of(kWordBytes, start), input.size()) - start};
  }

  void change(std::string& input) {
    const size_t at = placeIn(input);
    const size_t kind = below(10);
    if (kind < 3) {
      input[at] = static_cast<char>(kind == 0 ? below(256) : input[at] ^ 1 << below(8));
    } else if (kind < 6) {
      const auto [start, length] = wordIn(input, "0123456789");
      input.replace(start, length, kEdgeValues[below(kEdgeValues.size())]);
    } else if (kind < 8) {
      const auto [from, count] = wordIn(input, kWordBytes);
      const auto [start, length] = wordIn(input, kWordBytes);
      input.replace(start, length, input.substr(from, count));
    } else if (kind == 8) {
      input.erase(at, below(4) == 0 ? std::string::npos : 1 + below(16));
    } else {
      const size_t from = placeIn(input);
      input.insert(at, input.substr(from, 1 + below(64)));
    }
  }

  std::mt19937_64 random_;
};

class SeededFuzz : public ::testing::TestWithParam<size_t> {};

TEST_P(SeededFuzz, TakesItsSeedsAndSurvivesChangesToThem) {
  const FuzzTarget& target = fuzzTargets()[GetParam()];
  const std::vector<std::string> seeds = target.seeds();
  for (const std::string& seed : seeds) ASSERT_NO_THROW(target.parse(seed)) << seed.substr(0, 200);

  const char* wanted = std::getenv("REPRISE_FUZZ_RUNS");
  const int64_t runs = wanted == nullptr ? 1000 : std::stoll(wanted);
  Mutator mutator;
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
