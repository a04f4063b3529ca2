#pragma once

#include "engine/job.h"
#include "models/model.h"
#include "reprise/request.h"

namespace reprise {

// `given`, with what it leaves unset taken from `fallback`.
GenerationSettings withFallback(const GenerationSettings& given, const GenerationSettings& fallback);

// A job with the settings' sampling, length and cache policies, and no prompt yet. Throws for a setting that is out of
// range.
Job startJob(const GenerationSettings& settings, const SamplingDefaults& model);

// Where nothing is said of thinking, turns it on for a budget and off otherwise, so that the template has no say.
GenerationSettings withThinkingDecided(GenerationSettings settings);

}  // namespace reprise
