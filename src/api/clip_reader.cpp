#include "api/clip_reader.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "api/media_file.h"
#include "base/error.h"
#include "base/numbers.h"
#include "media/resample.h"
#include "models/omni/audio_encoder.h"

namespace reprise {

void checkPcm(const Audio& pcm, std::string_view name, const MediaLimits& limits) {
  if (pcm.sampleRate < kMinSampleRate || pcm.sampleRate > kMaxSampleRate) {
    fail(ErrorKind::kInvalidInput, "{} has a sample rate of {}, but it must be from {} to {}.", name, pcm.sampleRate,
         kMinSampleRate, kMaxSampleRate);
  }
  if (std::ssize(pcm.samples) > int64_t{limits.maxSeconds} * pcm.sampleRate) {
    fail(ErrorKind::kCapacity, "{} is longer than {} minutes. Cut it into parts.", name, limits.maxSeconds / 60);
  }
  if (!std::ranges::all_of(pcm.samples, [](float sample) { return std::isfinite(sample); })) {
    fail(ErrorKind::kInvalidInput, "{} has a sample that is not finite. Give samples from -1 to 1.", name);
  }
}

Audio samplesOf(const Message::MessageContent& part, const MediaFile& file, int sampleRate, const MediaLimits& limits) {
  return part.pcm ? resample(*part.pcm, sampleRate) : decodeAudio(file.bytes(), file.name(), sampleRate, limits);
}

std::shared_ptr<const Attachment> readClip(const AudioEncoder& encoder, const Message::MessageContent& part,
                                           const std::string& label, int maxSeconds) {
  const MediaFile file(part, label, kMaxMediaFileBytes);
  const MediaLimits limits{.maxSeconds = maxSeconds};
  if (part.pcm) checkPcm(*part.pcm, label, limits);
  const Audio audio = samplesOf(part, file, AudioEncoder::kSampleRate, limits);
  if (std::ssize(audio.samples) < AudioEncoder::kLeastSamples) {
    fail(ErrorKind::kInvalidInput, "{} is shorter than {} ms, which is too little to hear. Leave it out.", file.name(),
         ceilDiv(AudioEncoder::kLeastSamples * 1000, AudioEncoder::kSampleRate));
  }
  Attachment clip{.pieceTokens = encoder.facts().pieceTokens, .frames = encoder.prepare(audio.samples)};
  clip.digest = digestOfMedia(std::as_bytes(std::span(clip.frames)), "mel");
  clip.layout.tokens = encoder.tokensOf(clip.frames);
  clip.layout.steps = ceilDiv(clip.layout.tokens, clip.pieceTokens);
  for (int token = 0; token < clip.layout.tokens; ++token) clip.layout.text += AudioEncoder::kToken;
  return std::make_shared<const Attachment>(std::move(clip));
}

}  // namespace reprise
