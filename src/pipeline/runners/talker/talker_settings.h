#pragma once

#include <string>

#include "engine/sampler.h"
#include "formats/json_field.h"

namespace reprise::pipeline {

inline constexpr int kDefaultMaxFrames = 4096;

// The keys of the talker's config, and of a request's params. The defaults are those of the reference.
struct TalkerSettings {
  std::string speaker;  // in lower case; empty for the model's usual one
  int maxFrames = kDefaultMaxFrames;
  SamplingParams sampling{.repetitionPenalty = 1.05F, .temperature = 0.9F, .topK = 50};  // of each frame's first code
  bool seeded = false;

  // Of the other codes, which are greedy where the first is.
  SamplingParams predictorSampling() const;
};

// Other keys are left alone, for a request's params may be meant for several stages.
TalkerSettings withTalkerKeys(TalkerSettings settings, const JsonField& fields);
// Refuses other keys.
TalkerSettings readTalkerConfig(const Json& config);

}  // namespace reprise::pipeline
