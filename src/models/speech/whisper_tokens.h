#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace reprise {

struct Checkpoint;

// The tables of a Whisper's generation_config.json. Its vocabulary is text, then `end`, the other control tokens, and
// after `noTimestamps` the timestamps. Every id lies inside it.
struct WhisperTokens {
  int32_t end = 0;
  int32_t start = 0;
  int32_t startOfPrompt = 0;
  int32_t noSpeech = 0;
  int32_t noTimestamps = 0;
  // By code, such as "en". An English-only model has no languages and no tasks.
  std::map<std::string, int32_t, std::less<>> languages;
  int32_t transcribe = 0;
  int32_t translate = 0;
  std::vector<int32_t> suppressed;
  std::vector<int32_t> suppressedAtStart;
  int latestFirstTimestamp = 0;  // counted from the timestamp 0

  int32_t firstTimestamp() const { return noTimestamps + 1; }
  bool isTimestamp(int32_t id) const { return id > noTimestamps; }
};

WhisperTokens readWhisperTokens(const Checkpoint& checkpoint, int vocabulary);

}  // namespace reprise
