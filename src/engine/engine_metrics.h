#pragma once

#include <cstdint>

#include "reprise/metrics.h"

namespace reprise {

struct CacheFill {
  uint64_t heldBytes = 0;    // by running requests and saved prompts
  uint64_t cachedBytes = 0;  // kept for reuse, until the room is needed
  uint64_t capacityBytes = 0;
};

struct EngineMetrics {
  LLMPrefillMetrics prefill;
  LLMGenerationMetrics generation;
  int running = 0;
  int waiting = 0;
  CacheFill cache;
  MultimodalMetrics multimodal;
};

}  // namespace reprise
