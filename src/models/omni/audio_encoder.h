#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "program/precision.h"
#include "program/program.h"

namespace reprise {

struct Checkpoint;
class LogMel;

// Qwen3-Omni's audio encoder, with the features that it was trained on. Any thread may use it.
class AudioEncoder {
 public:
  struct Facts {
    std::string_view family;
    std::string settings;  // all but the weights and the samples that features depend on, for a cache key
    int64_t parameters = 0;
    int width = 0;        // of a token's features, which stand in for its embedding
    int pieceTokens = 0;  // of one step. Attention never crosses from one piece to the next
  };

  static constexpr std::string_view kToken = "<|audio_pad|>";
  static constexpr int kSampleRate = 16000;
  static constexpr int kLeastSamples = 201;  // the first frame's window is mirrored into the clip
  static constexpr int kTokensPerSecond = 13;
  static constexpr ExposedId kFeatures{0};

  // Throws where the files are damaged, or the features do not fit the model.
  AudioEncoder(const Checkpoint& model, Precision precision);
  ~AudioEncoder();
  AudioEncoder(const AudioEncoder&) = delete;
  AudioEncoder& operator=(const AudioEncoder&) = delete;

  const Facts& facts() const { return facts_; }
  // It keeps no state, and exposes kFeatures: a row for each token of the piece.
  const Program& program() const { return program_; }
  const StepLimits& limits() const { return limits_; }

  // A clip's log-mel frames, end to end.
  std::vector<float> prepare(std::span<const float> samples) const;
  int tokensOf(std::span<const float> frames) const;
  // Clears `inputs`, which were made for program() and limits(), and fills them with one piece. It allocates nothing.
  void feed(std::span<const float> frames, int piece, StepInputs& inputs) const;

 private:
  Facts facts_;
  int bins_ = 0;
  Program program_;
  StepLimits limits_;
  std::unique_ptr<const LogMel> mel_;
  std::vector<float> positions_;  // a row for each token of a second
};

// Whether the checkpoint's config describes one.
bool hasAudioEncoder(const Checkpoint& model);

}  // namespace reprise
