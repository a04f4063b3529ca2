#pragma once

#include "formats/json.h"
#include "reprise/response.h"

// What the batch output and the server report alike.
namespace reprise {

Json cacheToJson(const CacheReport& cache);
Json speculationToJson(const SpeculationReport& speculation);
// queue_ms, time_to_first_token_ms and generation_ms
Json timingToJson(const RequestTiming& timing);

}  // namespace reprise
