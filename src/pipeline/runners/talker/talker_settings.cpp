#include "pipeline/runners/talker/talker_settings.h"

#include "base/ascii.h"
#include "base/error.h"
#include "pipeline/fields.h"

namespace reprise::pipeline {

SamplingParams TalkerSettings::predictorSampling() const {
  return {.temperature = sampling.temperature == 0 ? 0.0F : 1.0F, .topK = 50, .topP = 0.8F, .seed = sampling.seed};
}

TalkerSettings withTalkerKeys(TalkerSettings settings, const JsonField& fields) {
  const auto read = [&]<class T>(std::string_view key, T& value) { value = fields[key].get<T>().value_or(value); };
  read("voice", settings.speaker);  // the server's word
  read("speaker", settings.speaker);
  read("talker_max_frames", settings.maxFrames);
  read("talker_temperature", settings.sampling.temperature);
  read("talker_top_k", settings.sampling.topK);
  read("talker_top_p", settings.sampling.topP);
  read("talker_repetition_penalty", settings.sampling.repetitionPenalty);
  read("sampling_seed", settings.sampling.seed);
  settings.seeded = settings.seeded || fields["sampling_seed"].given();
  settings.speaker = lowerCase(settings.speaker);
  if (settings.maxFrames < 1) fields["talker_max_frames"].refuse("at least 1");
  try {
    checkSampling(settings.sampling);
  } catch (const Error& error) {
    fail(error.kind(), "talker_{}", error.what());
  }
  return settings;
}

TalkerSettings readTalkerConfig(const Json& config) {
  const JsonField fields(config, "config");
  allowKeys(fields, {"speaker", "voice", "talker_max_frames", "talker_temperature", "talker_top_k", "talker_top_p",
                     "talker_repetition_penalty", "sampling_seed"});
  return withTalkerKeys({}, fields);
}

}  // namespace reprise::pipeline
