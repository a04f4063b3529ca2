#include "api/report_json.h"

#include <nlohmann/json.hpp>

#include "base/enum_names.h"

namespace reprise {

Json cacheToJson(const CacheReport& cache) {
  return {{"mode", enumName(cache.mode)},
          {"kind", enumName(cache.kind)},
          {"matched_tokens", cache.matchedTokens},
          {"reused_tokens", cache.reusedTokens},
          {"computed_tokens", cache.computedTokens},
          {"source", enumName(cache.source)},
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
