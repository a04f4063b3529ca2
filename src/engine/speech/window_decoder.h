#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/speech/token_rules.h"

namespace reprise {

// Writes the tokens of one window. It says what to give the model, and reads the logits that come back. Nothing
// allocates after construction.
class WindowDecoder {
 public:
  struct Feed {
    std::span<const int32_t> tokens;
    int firstPosition = 0;
  };

  // `tokens` is borrowed.
  WindowDecoder(const WhisperTokens& tokens, int vocabulary, int context);

  // The model has seen the first `known` tokens of `prefix`, which is shorter than the context.
  void start(std::span<const int32_t> prefix, size_t known, bool timestamps);
  Feed feed() const { return {std::span(tokens_).subspan(known_), static_cast<int>(known_)}; }
  // Returns whether the window goes on.
  bool read(std::span<const float> logits);

  // Without the end token.
  std::span<const int32_t> said() const { return std::span(tokens_).subspan(prefixSize_); }
  float averageLogProb() const;

 private:
  bool leave(Loop loop);

  SpeechPicker picker_;
  int32_t end_;
  size_t context_;
  std::vector<int32_t> tokens_;
  std::vector<float> logProbs_;
  size_t prefixSize_ = 0;
  size_t known_ = 0;
  bool timestamps_ = false;
  std::optional<int32_t> banned_;  // from the next pick
  int loops_ = 0;
};

}  // namespace reprise
