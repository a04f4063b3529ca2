#pragma once

#include <memory>
#include <string_view>

#include "api/cold_answers.h"
#include "device/device.h"

namespace reprise::testing {

inline std::unique_ptr<Backend> gpuBackend(bool graphs = true, int ranks = 1) {
  return makeBackend({.device = Device::kCuda, .tensorParallel = ranks, .graphs = graphs});
}

inline RuntimeConfig onGpu(std::string_view family) {
  return {.model = tinyModel(family),
          .threads = 1,
          .context = 64,
          .maxBatch = 3,
          .prefillChunk = 16,
          .pageSize = 4,
          .cachePages = 64,
          .draft = "none",
          .device = Device::kCuda};
}

inline Request sampled(Tokens prompt, int length, uint64_t seed) {
  Request request = fromIds(std::move(prompt), length);
  request.temperature = 1.5F;
  request.topP = 0.9F;
  request.samplingSeed = seed;
  return request;
}

inline void expectSameAnswer(const GenerationResult& actual, const GenerationResult& expected) {
  ASSERT_FALSE(actual.error) << actual.error->what();
  EXPECT_EQ(actual.outputIds, expected.outputIds);
  EXPECT_EQ(logprobsOf(actual), logprobsOf(expected));
}

}  // namespace reprise::testing
