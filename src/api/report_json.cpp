#include "api/report_json.h"

#include <array>
#include <nlohmann/json.hpp>

namespace reprise {

const char* nameOf(FinishReason reason) {
  constexpr std::array kNames = {"not-finished", "end-of-sequence", "max-length", "cancelled", "error", "stop-words"};
  return kNames.at(static_cast<size_t>(reason));
}

Json cacheToJson(const CacheReport& cache) {
  constexpr std::array kModes = {"vanilla", "hybrid", "spec"};
  constexpr std::array kKinds = {"standard", "no_reusable_prefix", "full_input_rewind"};
  constexpr std::array kSources = {"none", "memory", "disk"};
  return {{"mode", kModes.at(static_cast<size_t>(cache.mode))},
          {"kind", kKinds.at(static_cast<size_t>(cache.kind))},
          {"matched_tokens", cache.matchedTokens},
          {"reused_tokens", cache.reusedTokens},
          {"computed_tokens", cache.computedTokens},
          {"source", kSources.at(static_cast<size_t>(cache.source))},
          {"reason", cache.reason}};
}

Json speculationToJson(const SpeculationReport& speculation) {
  return {{"steps", speculation.steps}, {"drafted", speculation.drafted}, {"accepted", speculation.accepted}};
}

Json timingToJson(const RequestTiming& timing) {
  return {{"queue_ms", 1e3 * timing.queueSeconds},
          {"time_to_first_token_ms", 1e3 * (timing.promptSeconds + timing.prefillSeconds)},
          {"generation_ms", 1e3 * timing.generationSeconds}};
}

}  // namespace reprise
