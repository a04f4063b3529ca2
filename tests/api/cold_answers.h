#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "api/tiny_model.h"

namespace reprise::testing {

inline Tokens randomTokens(int count, int seed) {
  std::mt19937 random(seed);
  Tokens tokens(count);
  for (int32_t& token : tokens) token = static_cast<int32_t>(3 + random() % 250);
  return tokens;
}

inline Tokens operator+(Tokens left, const Tokens& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

inline Tokens firstOf(const Tokens& tokens, int count) { return {tokens.begin(), tokens.begin() + count}; }

inline int commonLength(const Tokens& a, const Tokens& b) {
  return static_cast<int>(std::ranges::mismatch(a, b).in1 - a.begin());
}

// Small pages and chunks, so that short prompts cross many of each.
inline RuntimeConfig smallPages(std::string model) {
  return {.model = std::move(model), .threads = 1, .context = 256, .maxBatch = 4, .prefillChunk = 16, .pageSize = 4};
}

// The same model with no reuse, and other sizes.
class ColdAnswers {
 public:
  explicit ColdAnswers(const RuntimeConfig& config)
      : runtime_(RuntimeConfig{.model = config.model,
                               .weights = config.weights,
                               .kv = config.kv,
                               .threads = 1,
                               .maxBatch = 1,
                               .window = config.window,
                               .sinkTokens = config.sinkTokens,
                               .blockReuseConfig = {.enableReuse = false},
                               .loraWeightsMap = config.loraWeightsMap,
                               .draft = "none",
                               .multimodalDir = config.multimodalDir,
                               .imageMaxTokens = config.imageMaxTokens}) {}

  void expectEqual(const Request& request, const GenerationResult& result) {
    const GenerationResult cold = runtime_.submit(request).result();
    ASSERT_FALSE(result.error) << result.error->what();
    EXPECT_EQ(cold.cache.reusedTokens, 0);
    EXPECT_EQ(result.outputIds, cold.outputIds);
    EXPECT_TRUE(bitsOf(result) == bitsOf(cold)) << "after reusing " << result.cache.reusedTokens << " tokens";
    EXPECT_EQ(result.cache.reusedTokens + result.cache.computedTokens, result.inputTokenCount);
  }

  // Runs the request, and checks the log-probability of every token of the vocabulary at every step.
  template <class Runtime>
  GenerationResult check(Runtime& runtime, Request request) {
    request.numLogprobs = 1024;
    GenerationResult result = runtime.submit(request).result();
    expectEqual(request, result);
    return result;
  }

 private:
  static std::vector<uint32_t> bitsOf(const GenerationResult& result) {
    std::vector<uint32_t> bits;
    for (const float value : logprobsOf(result)) bits.push_back(std::bit_cast<uint32_t>(value));
    return bits;
  }

  LLMInferenceRuntime runtime_;
};

}  // namespace reprise::testing
