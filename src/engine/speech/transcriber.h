#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "engine/speech/transcript.h"
#include "formats/hub.h"
#include "program/backend.h"
#include "reprise/config.h"

namespace reprise {

inline constexpr const char* kDefaultTranscriber = "openai/whisper-base";

// Whether a path that `resolveModel` gave holds a Whisper model. It reads config.json alone.
bool isWhisper(const std::filesystem::path& model);

struct TranscriberConfig {
  std::string model = kDefaultTranscriber;  // a folder or a hub name
  WeightPrecision weights = WeightPrecision::kAuto;
  int threads = 0;
  int streams = 1;  // transcriptions that may be under way at once
  Device device = Device::kAuto;
  bool graphs = true;  // replay captured decode steps on a GPU
};

inline TranscriberConfig transcriberConfigOf(const std::string& model, const RuntimeConfig& config) {
  return {.model = model,
          .weights = config.weights,
          .threads = config.threads,
          .device = config.device,
          .graphs = config.graphs};
}

// One recording on its way to text, in steps. From the audio on, nothing allocates. Its audio has one channel at
// Transcriber::kSampleRate, and comes either by `setAudio` or by `push` and `endAudio`.
class Transcription {
 public:
  enum class Progress { kMore, kNeedsAudio, kDone };

  virtual ~Transcription() = default;

  // Drops whatever was under way, which is all that a cancel needs. Throws as Transcriber::check does.
  virtual void start(const TranscribeOptions& options) = 0;

  // The encoder can take seconds, so it asks this now and then. Once that says true, `advance` returns with nothing
  // done. It must not throw, and holds until the next `start`.
  virtual void interruptWhen(std::function<bool()> condition) = 0;

  // The whole recording, borrowed until kDone.
  virtual void setAudio(std::span<const float> samples) = 0;

  // Copies as many samples as there is room for, and returns their count. After kNeedsAudio there is room.
  virtual size_t push(std::span<const float> samples) = 0;
  virtual void endAudio() = 0;

  // Encodes one window of 30 seconds, or decodes one token. The transcript grows as each window ends.
  virtual Progress advance() = 0;

  virtual const Transcript& transcript() const = 0;
};

// A Whisper model. One thread at a time may drive it and its streams.
class Transcriber {
 public:
  static constexpr int kSampleRate = 16000;

  // Downloads the model if need be, and checks its files. No matrix is read before `load`.
  explicit Transcriber(const TranscriberConfig& config, const DownloadCallback& progress = {});
  ~Transcriber();

  // The most that loading and running it take.
  uint64_t memoryBytes() const;

  // Loads the weights, if that has not been done. `stream` and `transcribe` call it.
  void load(const LoadProgress& progress = {});

  // Throws for a language or a task that the model lacks. Any thread may call it.
  void check(const TranscribeOptions& options) const;

  Transcription& stream(int index = 0);

  // Runs stream 0 to its end. `onStep` sees the transcript every few milliseconds, and stops it there by returning
  // false.
  Transcript transcribe(std::span<const float> samples, const TranscribeOptions& options = {},
                        const std::function<bool(const Transcript&)>& onStep = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace reprise
