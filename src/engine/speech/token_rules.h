#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "models/speech/whisper_tokens.h"

namespace reprise {

struct SpeechPick {
  int32_t token = 0;
  float logProb = 0;  // among the tokens that were allowed
};

// Greedy decoding under Whisper's rules: the suppressed tokens, and timestamps that rise and come in pairs.
class SpeechPicker {
 public:
  // `tokens` is borrowed.
  SpeechPicker(const WhisperTokens& tokens, int vocabulary) : tokens_(tokens), scores_(vocabulary) {}

  // `said` is what this window has given so far.
  SpeechPick pick(std::span<const float> logits, std::span<const int32_t> said, bool timestamps,
                  std::optional<int32_t> banned = std::nullopt);

 private:
  void forbid(size_t from, size_t to);
  void applyTimestampRules(std::span<const int32_t> said);

  const WhisperTokens& tokens_;
  std::vector<float> scores_;
};

float probabilityOf(int32_t token, std::span<const float> logits);

// Tokens that end in the same run again and again.
struct Loop {
  size_t first = 0;   // where its first round starts
  size_t period = 0;  // tokens in one round
};

// A loop of at least four rounds and `minTokens` tokens, with which `said` ends.
std::optional<Loop> findLoop(std::span<const int32_t> said, size_t minTokens);

}  // namespace reprise
