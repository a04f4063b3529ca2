#pragma once

#include <cstdint>

namespace reprise {

// Totals since the runtime was made. A step that mixes prefill and generation shares its time by their tokens.

struct LLMPrefillMetrics {
  int64_t totalRuns = 0;       // prompts computed to their end
  int64_t reusedTokens = 0;    // that came from the context cache
  int64_t computedTokens = 0;  // with saved system prompts, and those computed again after a pre-emption
  double seconds = 0;
};

struct LLMGenerationMetrics {
  int64_t totalRuns = 0;  // requests that generated tokens and have ended
  int64_t generatedTokens = 0;
  int64_t preemptions = 0;  // times that a request gave up its pages to an older one
  double seconds = 0;       // a request's first token comes from its prefill, and adds nothing here
  int64_t draftSteps = 0;   // times that a request's draft was verified
  int64_t draftedTokens = 0;
  int64_t acceptedTokens = 0;
};

}  // namespace reprise
