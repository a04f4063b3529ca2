#include "engine/speech/transcript.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/utf8.h"

namespace reprise {

std::string_view toString(SpeechTask task) { return task == SpeechTask::kTranslate ? "translate" : "transcribe"; }

SpeechTask parseSpeechTask(std::string_view name) {
  for (const SpeechTask task : {SpeechTask::kTranscribe, SpeechTask::kTranslate}) {
    if (name == toString(task)) return task;
  }
  fail(ErrorKind::kInvalidInput, R"(task is "{}", but must be "transcribe" or "translate".)", printable(name));
}

Json toJson(const Transcript& transcript) {
  Json segments = Json::array();
  for (const Transcript::Segment& segment : transcript.segments) {
    segments.push_back({{"id", segments.size()},
                        {"start", segment.start},
                        {"end", segment.end},
                        {"text", transcript.textOf(segment)},
                        {"tokens", transcript.tokensOf(segment)},
                        {"avg_logprob", segment.averageLogProb},
                        {"no_speech_prob", segment.noSpeechProb}});
  }
  return {{"language", transcript.language},
          {"duration", transcript.seconds},
          {"text", transcript.text},
          {"segments", std::move(segments)}};
}

}  // namespace reprise
