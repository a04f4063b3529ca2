#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"

namespace reprise {

enum class SpeechTask { kTranscribe, kTranslate };  // translation is into English

struct TranscribeOptions {
  std::string language;  // "de", "de-CH" or "German"; empty or "auto" detects it
  SpeechTask task = SpeechTask::kTranscribe;
  std::string prompt;       // read as if it had been said before, which guides names and style
  bool timestamps = false;  // audio longer than one window always has them
};

// Reads "transcribe" or "translate", and refuses any other.
SpeechTask parseSpeechTask(std::string_view name);
std::string_view toString(SpeechTask task);

// Its arrays are flat, so that it grows within room that was reserved.
struct Transcript {
  struct Segment {
    double start = 0;  // seconds
    double end = 0;
    size_t firstByte = 0;
    size_t byteCount = 0;
    size_t firstToken = 0;
    size_t tokenCount = 0;
    // These two are those of the window that the segment came from.
    float averageLogProb = 0;
    float noSpeechProb = 0;
  };

  std::string language;           // a code such as "en"; empty where none was given and nothing was heard
  double seconds = 0;             // of the audio so far
  std::string text;               // valid UTF-8 with no leading space. It only ever grows
  std::vector<int32_t> tokens;    // timestamps included
  std::vector<Segment> segments;  // without timestamps, just one

  // All but the first usually start with a space.
  std::string_view textOf(const Segment& segment) const {
    return std::string_view(text).substr(segment.firstByte, segment.byteCount);
  }
  std::span<const int32_t> tokensOf(const Segment& segment) const {
    return std::span(tokens).subspan(segment.firstToken, segment.tokenCount);
  }
};

// {language, duration, text, segments: [{id, start, end, text, tokens, avg_logprob, no_speech_prob}]}
Json toJson(const Transcript& transcript);

// "english" for "en". A code that Whisper does not know stays as it is.
std::string_view languageName(std::string_view code);

}  // namespace reprise
