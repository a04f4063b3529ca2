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

struct MultimodalMetrics {
  int64_t totalImages = 0;  // in the prompts
  int64_t totalImageTokens = 0;
  int64_t encodedImages = 0;  // the others came from the context cache
  int64_t totalAudios = 0;
  int64_t totalAudioTokens = 0;
  double imageSeconds = 0;  // in the encoders
  double audioSeconds = 0;
};

}  // namespace reprise
