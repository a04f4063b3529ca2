#include "cache/token_tries.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

namespace reprise {
namespace {

using Tokens = std::vector<int32_t>;

TEST(TokenTries, AgreeWithASearchOfEveryLeaf) {
  std::mt19937 random(1);
  std::pmr::monotonic_buffer_resource arena;
  TokenTries tries(arena);
  TrieNode* root = nullptr;
  std::map<Tokens, TrieLeaf> leaves;
  for (int step = 0; step < 3000; ++step) {
    Tokens tokens(1 + random() % 5);
    for (int32_t& token : tokens) token = static_cast<int32_t>(random() % 3);

    std::vector<int> expected;
    const TrieLeaf* start = nullptr;
    for (const auto& [other, leaf] : leaves) {
      expected.push_back(commonLength(other, tokens));
      if (expected.back() == std::ssize(other) && other != tokens) start = &leaf;
    }
    std::ranges::sort(expected, std::greater());
    std::vector<int> visited;
    tries.visitNearest(root, tokens, [&](const TrieLeaf& leaf) {
      visited.push_back(commonLength(leaf.tokens, tokens));
      return true;
    });
    ASSERT_EQ(visited, expected);

    const auto [place, added] = leaves.try_emplace(tokens);
    TrieLeaf& leaf = place->second;
    leaf.tokens = place->first;
    if (added) tries.insert(root, leaf);
    ASSERT_EQ(tries.closest(root, tokens), &leaf);
    ASSERT_EQ(tries.startOf(leaf), start);

    // The set swells and empties in turn.
    for (int left = step / 200 % 2 * 3; left > 0 && !leaves.empty(); --left) {
      const auto victim = std::next(leaves.begin(), static_cast<int>(random() % leaves.size()));
      tries.erase(root, victim->second);
      leaves.erase(victim);
    }
  }
}

TEST(TokenTries, FindEveryLeafWhileTheTableGrows) {
  std::pmr::monotonic_buffer_resource arena;
  TokenTries tries(arena);
  TrieNode* root = nullptr;
  std::map<Tokens, TrieLeaf> leaves;
  for (int i = 0; i < 5000; ++i) {
    auto& [tokens, leaf] = *leaves.try_emplace({7, i % 50, i}).first;
    leaf.tokens = tokens;
    tries.insert(root, leaf);
    if (i % 1000 == 0) tries.tidy();
  }
  for (const auto& [tokens, leaf] : leaves) ASSERT_EQ(tries.closest(root, tokens), &leaf);
}

}  // namespace
}  // namespace reprise
