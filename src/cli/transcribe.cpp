#include "cli/transcribe.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "api/audio_reader.h"
#include "api/subtitles.h"
#include "base/enum_names.h"
#include "base/numbers.h"
#include "base/stopwatch.h"
#include "cli/attachments.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/json_lines.h"
#include "cli/loading.h"
#include "device/sizing.h"
#include "media/decode.h"

namespace reprise::cli {
namespace {

namespace fs = std::filesystem;

std::shared_ptr<AudioReader> openWhisper(const fs::path& model, const RuntimeConfig& config) {
  return std::make_shared<AudioReader>(transcriberConfigOf(model.string(), config), DownloadCallback());
}

struct MemoryFit {
  uint64_t need = 0;
  uint64_t limit = 0;

  void require() const {
    if (need <= limit) return;
    fail(ErrorKind::kCapacity, "the model needs {}, but the limit is {}. Raise --memory, or use a smaller model.",
         formatBytes(need), formatBytes(limit));
  }
};

MemoryFit fitOf(const AudioReader& reader, const RuntimeConfig& config) {
  const auto [resident, available] = currentMemory();
  return {resident + reader.memoryBytes() + config.reservedBytes,
          config.memoryBytes > 0 ? config.memoryBytes : resident + usableOnHost(available)};
}

void load(AudioReader& reader, const RuntimeConfig& config) {
  fitOf(reader, config).require();
  withLoadLine(config.model, "whisper", [&](const LoadProgress& progress) { reader.load(progress); });
}

Audio samplesOf(const Message::MessageContent& part, const MediaLimits& limits) {
  if (!part.content.empty()) return readAudio(part.content, Transcriber::kSampleRate, limits);
  return decodeAudio(part.bytes, "standard input", Transcriber::kSampleRate, limits);
}

// With the keys of a batch's response too.
std::string responseOf(const Transcript& transcript, size_t index, std::optional<double> seconds) {
  Json response = {{"request_idx", index},
                   {"output_text", transcript.text},
                   {"output_token_ids", transcript.tokens},
                   {"finish_reason", enumName(interrupted() ? FinishReason::kCancelled : FinishReason::kEndId)}};
  response.update(toJson(transcript));
  if (seconds) response["total_ms"] = *seconds * 1000;
  return toJsonLine(response) + "\n";
}

void transcribeOne(AudioReader& reader, const Audio& audio, size_t index, const Options& options,
                   const TranscribeOptions& settings) {
  const bool echoes = !options.json && !options.run.subtitles;
  const uint64_t wholeSeconds = ceilDiv<uint64_t>(audio.samples.size(), audio.sampleRate);
  const Stopwatch clock;
  const DeferInterrupts defer;
  ProgressBar bar("Seconds transcribed", ProgressBar::Unit::kCount);
  size_t printed = 0;
  const auto show = [&](const Transcript& soFar) {
    if (echoes && soFar.text.size() > printed) {
      bar.clear();
      print(std::string_view(soFar.text).substr(printed));
      printed = soFar.text.size();
    }
    // A bar would draw over the text's line.
    if (printed == 0 || !outputIsTerminal()) {
      bar.update(soFar.segments.empty() ? 0 : static_cast<uint64_t>(soFar.segments.back().end), wholeSeconds);
    }
    return !interrupted();
  };
  const Transcript transcript = reader.transcribe(audio.samples, settings, show);
  show(transcript);
  bar.clear();
  if (echoes) print("\n");
  if (options.run.subtitles) print(subtitlesOf(transcript, *options.run.subtitles));
  if (options.json)
    print(responseOf(transcript, index, options.timing ? std::optional(clock.seconds()) : std::nullopt));
  throwIfInterrupted();
  printStatus(fmt::format("[{:.1f} s of {} in {:.1f} s]", transcript.seconds,
                          transcript.text.empty() ? "audio with no speech" : languageName(transcript.language),
                          clock.seconds()));
}

}  // namespace

std::shared_ptr<AudioReader> loadWhisper(const fs::path& model, const RuntimeConfig& config) {
  std::shared_ptr<AudioReader> reader = openWhisper(model, config);
  load(*reader, config);
  return reader;
}

void transcribeFiles(const fs::path& model, const Options& options) {
  const Options::Run& run = options.run;
  if (!options.images.empty()) throw UsageError("a Whisper model only hears. Drop --image.");
  if (run.subtitles && options.audios.size() > 1) throw UsageError("--subtitles takes one --audio at a time.");
  const TranscribeOptions settings{.language = run.language,
                                   .task = run.translate ? SpeechTask::kTranslate : SpeechTask::kTranscribe,
                                   .prompt = run.prompt.value_or(""),
                                   .timestamps = run.timestamps || run.subtitles};
  const std::vector<Message::MessageContent> files = mediaPartsOf(options);
  const std::shared_ptr<AudioReader> reader = openWhisper(model, options.config);
  asUsage([&] { reader->check(settings); });
  // The samples get what the model leaves.
  const MemoryFit fit = fitOf(*reader, options.config);
  fit.require();
  const MediaLimits limits{.maxSeconds = audioSecondsIn(fit.limit - fit.need, Transcriber::kSampleRate)};
  for (size_t index = 0; index < files.size(); ++index) {
    const Audio audio = samplesOf(files[index], limits);
    if (index == 0) load(*reader, options.config);
    transcribeOne(*reader, audio, index, options, settings);
  }
}

void describeWhisper(const fs::path& model, const Options& options) {
  const MemoryFit fit = fitOf(*openWhisper(model, options.config), options.config);
  const bool fits = fit.need <= fit.limit;
  if (options.json) {
    printJson({{"path", model.string()},
               {"supported", true},
               {"family", "whisper"},
               {"memory_bytes", {{"most", fit.need}, {"limit", fit.limit}}},
               {"fits", fits}});
  } else {
    printTable(
        {{"Path", model.string()},
         {"Family", "whisper, which turns speech into text"},
         {"Memory", fmt::format("{} at most, besides the recording", formatBytes(fit.need))},
         {"Memory limit", fmt::format("{}, which it {}", formatBytes(fit.limit), fits ? "fits" : "does not fit")},
         {"Supported", "yes"}});
  }
  fit.require();
}

}  // namespace reprise::cli
