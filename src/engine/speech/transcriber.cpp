#include "engine/speech/transcriber.h"

#include <deque>
#include <exception>
#include <nlohmann/json.hpp>
#include <optional>
#include <system_error>

#include "base/error.h"
#include "base/system.h"
#include "device/device.h"
#include "device/sizing.h"
#include "engine/speech/whisper_stream.h"
#include "formats/checkpoint.h"

namespace reprise {
namespace {

constexpr int kMaxStreams = 256;

static_assert(Transcriber::kSampleRate == LogMel::kSampleRate);

}  // namespace

bool isWhisper(const std::filesystem::path& model) {
  const std::filesystem::path file =
      (model.extension() == ".safetensors" ? model.parent_path() : model) / "config.json";
  std::error_code ignored;
  return std::filesystem::is_regular_file(file, ignored) && isWhisperConfig(readJsonObject(file));
}

struct Transcriber::State {
  State(const TranscriberConfig& config, const Checkpoint& checkpoint)
      : model(buildWhisper(checkpoint, precisionOf(config.weights))),
        tokenizer(Tokenizer::load(checkpoint)),
        backend(makeBackend({.threads = config.threads, .device = config.device, .graphs = config.graphs})),
        // Weights as stored are asked for to get the reference's tokens, so then the state is not rounded either.
        sizes{config.streams, config.weights == WeightPrecision::kStored ? KvType::kF32 : KvType::kF16} {}

  Whisper model;
  Tokenizer tokenizer;
  std::unique_ptr<Backend> backend;
  WhisperDevice::Sizes sizes;
  std::optional<WhisperDevice> device;
  std::deque<WhisperStream> streams;
};

Transcriber::Transcriber(const TranscriberConfig& config, const DownloadCallback& progress) {
  if (config.streams < 1 || config.streams > kMaxStreams) {
    fail(ErrorKind::kInvalidInput, "Whisper cannot transcribe {} recordings at once. Ask for 1 to {}.", config.streams,
         kMaxStreams);
  }
  state_ = std::make_unique<State>(config, openCheckpoint(resolveModel(config.model, progress)));
}

Transcriber::~Transcriber() = default;

uint64_t Transcriber::memoryBytes() const {
  return WhisperDevice::memoryBytes(state_->model, *state_->backend, state_->sizes) +
         WhisperStream::memoryBytes(state_->model) * state_->sizes.streams;
}

void Transcriber::load(const LoadProgress& progress) {
  State& state = *state_;
  if (!state.device) {
    state.device.emplace(state.model, *state.backend, state.sizes, progress);
    trimHeap();
  }
  for (int index = static_cast<int>(state.streams.size()); index < state.sizes.streams; ++index) {
    state.streams.emplace_back(state.model, state.tokenizer, *state.device, index);
  }
}

void Transcriber::check(const TranscribeOptions& options) const { chooseLanguage(state_->model.tokens, options); }

Transcription& Transcriber::stream(int index) {
  load();
  return state_->streams.at(index);
}

Transcript Transcriber::transcribe(std::span<const float> samples, const TranscribeOptions& options,
                                   const std::function<bool(const Transcript&)>& onStep) {
  check(options);
  Transcription& run = stream();
  run.start(options);
  bool stopped = false;
  std::exception_ptr thrown;
  const auto stops = [&] {
    try {
      stopped = stopped || (onStep && !onStep(run.transcript()));
    } catch (...) {
      thrown = std::current_exception();
      stopped = true;
    }
    return stopped;
  };
  run.interruptWhen(stops);
  run.setAudio(samples);
  while (run.advance() != Transcription::Progress::kDone && !stops()) {
  }
  if (thrown) std::rethrow_exception(thrown);
  return run.transcript();
}

}  // namespace reprise
