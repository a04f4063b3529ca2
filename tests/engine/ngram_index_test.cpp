#include "engine/speculation/ngram_index.h"

#include <gmock/gmock.h>

#include <random>
#include <vector>

namespace reprise {
namespace {

using ::testing::FieldsAre;
using Tokens = std::vector<int32_t>;

NgramIndex::Match findIn(const Tokens& tokens) { return NgramIndex(1, 1000).find(tokens); }

int longestRepeat(const Tokens& tokens) {
  int best = 0;
  for (auto end = tokens.rbegin() + 1; end != tokens.rend(); ++end) {
    best = std::max(best, static_cast<int>(std::mismatch(end, tokens.rend(), tokens.rbegin()).first - end));
  }
  return best < NgramIndex::kShortest ? 0 : std::min(best, NgramIndex::kLongest);
}

TEST(NgramIndex, PrefersTheLongestMatchAndThenTheLatest) {
  EXPECT_THAT(findIn({1, 2, 3, 9, 2, 3, 8, 1, 2, 3}), FieldsAre(3, 3));
  EXPECT_THAT(findIn({1, 2, 3, 9, 2, 3, 8, 7, 2, 3}), FieldsAre(6, 2));
  EXPECT_THAT(findIn({4, 4, 4}), FieldsAre(2, 2));
  EXPECT_EQ(findIn({1, 2, 3, 2}).length, 0);
  EXPECT_EQ(findIn({1}).length, 0);
}

TEST(NgramIndex, AgreesWithASearchOfTheWholeTextAsItGrows) {
  std::mt19937 random(1);
  NgramIndex index(10, 600);
  Tokens tokens;
  while (tokens.size() < 590) {
    for (auto count = 1 + random() % 4; count > 0; --count) tokens.push_back(static_cast<int32_t>(random() % 5));
    const NgramIndex::Match match = index.find(tokens);
    ASSERT_EQ(match.length, longestRepeat(tokens));
    ASSERT_TRUE(std::equal(tokens.end() - match.length, tokens.end(), tokens.begin() + match.next - match.length));
  }
}

TEST(NgramIndex, FollowsAQuotationThroughAPairThatFillsTheText) {
  Tokens tokens = {10, 11, 12, 1, 2, 13};
  for (int32_t i = 0; i < 200; ++i) tokens.insert(tokens.end(), {1, 2, 100 + i});
  NgramIndex index(static_cast<int>(tokens.size()), 1000);
  tokens.insert(tokens.end(), {10, 11});
  EXPECT_THAT(index.find(tokens), FieldsAre(2, 2));
  tokens.insert(tokens.end(), {12, 1, 2});
  EXPECT_THAT(index.find(tokens), FieldsAre(5, 5));
}

}  // namespace
}  // namespace reprise
