#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/speech/audio_windows.h"
#include "engine/speech/segments.h"
#include "engine/speech/transcriber.h"
#include "engine/speech/whisper_device.h"
#include "engine/speech/window_decoder.h"
#include "text/detokenizer.h"

namespace reprise {

// The code of the language that the options name, or none where it is to be detected. Throws as Transcriber::check.
std::optional<std::string_view> chooseLanguage(const WhisperTokens& tokens, const TranscribeOptions& options);

// Transcribes window after window. Each starts where the last whole segment of the one before ended.
class WhisperStream final : public Transcription {
 public:
  // `model` and `device` are borrowed. `index` is one of the device's streams.
  WhisperStream(const Whisper& model, const Tokenizer& tokenizer, WhisperDevice& device, int index);

  // What one takes beside the device.
  static uint64_t memoryBytes(const Whisper& model);

  void start(const TranscribeOptions& options) override;
  void interruptWhen(std::function<bool()> condition) override { interrupt_ = std::move(condition); }
  void setAudio(std::span<const float> samples) override { audio_.setAudio(samples); }
  size_t push(std::span<const float> samples) override { return audio_.push(samples); }
  void endAudio() override { audio_.endAudio(); }
  Progress advance() override;
  const Transcript& transcript() const override { return transcript_; }

 private:
  enum class Phase { kEncode, kListen, kDecode };

  Progress encode();
  void listen();
  void endWindow();
  void append(const WindowSegment& segment);

  const Whisper& model_;
  Tokenizer tokenizer_;
  WhisperDevice& device_;
  int index_;
  AudioWindows audio_;
  WindowDecoder decoder_;
  Detokenizer detokenizer_;
  std::vector<WindowSegment> segments_;
  Transcript transcript_;

  Phase phase_ = Phase::kEncode;
  std::function<bool()> interrupt_;
  SpeechTask task_ = SpeechTask::kTranscribe;
  bool timestamps_ = false;
  std::vector<int32_t> prefix_;  // the prompt, and then the control tokens of the current window
  size_t promptSize_ = 0;
  std::string_view language_;  // of the current window
  bool steady_ = false;
  float noSpeechProb_ = 0;
};

}  // namespace reprise
