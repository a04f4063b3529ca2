#include "api/audio_reader.h"

#include "api/clip_reader.h"
#include "api/media_file.h"
#include "base/error.h"
#include "base/stopwatch.h"
#include "media/decode.h"

namespace reprise {
namespace {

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
  const Audio audio = samplesOf(part, file, Transcriber::kSampleRate);
  std::string text = transcriber_.transcribe(audio.samples).text;
  if (scope) texts_.add(key, text);
  metrics.audioSeconds += stopwatch.seconds();
  return text;
}

}  // namespace reprise
