#include "api/audio_reader.h"

#include <algorithm>
#include <cmath>

#include "api/media_file.h"
#include "base/error.h"
#include "base/stopwatch.h"
#include "media/decode.h"
#include "media/resample.h"

namespace reprise {
namespace {

void checkPcm(const Audio& pcm, std::string_view name) {
  if (pcm.sampleRate < kMinSampleRate || pcm.sampleRate > kMaxSampleRate) {
    fail(ErrorKind::kInvalidInput, "{} has a sample rate of {}, but it must be from {} to {}.", name, pcm.sampleRate,
         kMinSampleRate, kMaxSampleRate);
  }
  const int maxSeconds = MediaLimits().maxSeconds;
  if (std::ssize(pcm.samples) > int64_t{maxSeconds} * pcm.sampleRate) {
    fail(ErrorKind::kCapacity, "{} is longer than {} minutes. Cut it into parts.", name, maxSeconds / 60);
  }
  if (!std::ranges::all_of(pcm.samples, [](float sample) { return std::isfinite(sample); })) {
    fail(ErrorKind::kInvalidInput, "{} has a sample that is not finite. Give samples from -1 to 1.", name);
  }
}

BlockHash digestOf(const Audio& pcm) {
  return digestOfMedia(std::as_bytes(std::span(pcm.samples)), fmt::format("pcm {}", pcm.sampleRate));
}

}  // namespace

void AudioReader::load(const LoadProgress& progress) {
  const std::lock_guard lock(mutex_);
  transcriber_.load(progress);
}

Transcript AudioReader::transcribe(std::span<const float> samples, const TranscribeOptions& options,
                                   const std::function<bool(const Transcript&)>& onStep) {
  const std::lock_guard lock(mutex_);
  return transcriber_.transcribe(samples, options, onStep);
}

std::string AudioReader::read(const Message::MessageContent& part, const std::string& label,
                              const std::optional<BlockHash>& scope, MultimodalMetrics& metrics) {
  const MediaFile file(part, label, kMaxMediaFileBytes);
  if (part.pcm) checkPcm(*part.pcm, label);
  const BlockHash given = part.pcm ? digestOf(*part.pcm) : digestOfMedia(std::as_bytes(std::span(file.bytes())));
  const BlockHash key = derivedHash(given, scope.value_or(BlockHash()));
  if (const auto known = scope ? texts_.find(key) : std::nullopt) return *known;

  const std::lock_guard lock(mutex_);
  const Stopwatch stopwatch;
  const Audio audio = part.pcm ? resample(*part.pcm, Transcriber::kSampleRate)
                               : decodeAudio(file.bytes(), file.name(), Transcriber::kSampleRate);
  std::string text = transcriber_.transcribe(audio.samples).text;
  if (scope) texts_.add(key, text);
  metrics.audioSeconds += stopwatch.seconds();
  return text;
}

}  // namespace reprise
