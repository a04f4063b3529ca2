#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "cache/cache_request.h"
#include "engine/sampler.h"
#include "engine/text_stream.h"
#include "engine/thinking_budget.h"

namespace reprise {

// A request as the engine takes it: tokens, with every setting resolved.
struct Job {
  std::vector<int32_t> prompt;
  SamplingParams sampling;
  int64_t maxTokens = std::numeric_limits<int64_t>::max();  // the context may end the answer sooner
  std::vector<int32_t> endTokens;
  std::optional<TextStream> text;  // without it, the answer is only tokens
  std::optional<ThinkingBudget> thinking;
  CacheRequestOptions cache;
  // With this the job generates nothing, and pins its prompt's state as that of this system prompt.
  std::optional<std::string> saveAs;
  double secondsToMake = 0;  // formatting and tokenizing
};

// Throws for a setting that no model could take.
void checkJobSettings(const Job& job);

// Throws for anything that would harm the engine or the other requests.
void checkJob(const Job& job, int vocabularySize, int context);

}  // namespace reprise
