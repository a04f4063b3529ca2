#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/numbers.h"
#include "base/subprocess.h"
#include "media/codecs/ffmpeg.h"
#include "media/codecs/file_kind.h"
#include "media/codecs/sound_file.h"
#include "media/decode.h"
#include "media/resample.h"

namespace reprise {
namespace {

constexpr int kHighestKeptRate = 48'000;
constexpr size_t kBlock = 4096;

void checkLength(double seconds, const MediaLimits& limits) {
  if (seconds <= limits.maxSeconds) return;
  fail(ErrorKind::kCapacity, "the audio is longer than the limit of {} seconds. Split it.",
       withCommas(limits.maxSeconds));
}

int rateToGive(int asked, int stored) { return asked != 0 ? asked : std::min(stored, kHighestKeptRate); }

// One NaN would spread through the resampler's filter, and then through a model.
float audible(float sample) { return std::isfinite(sample) ? std::clamp(sample, -1.0f, 1.0f) : 0.0f; }

// What the header says. For a WAV, the library reports the part that is there.
double claimedSeconds(const SoundFile& file) {
  const SF_INFO& info = file.info();
  const double seconds = info.frames == SF_COUNT_MAX ? 0 : static_cast<double>(info.frames) / info.samplerate;
  SF_CHUNK_INFO data{.id = "data", .id_size = 4};
  const SF_CHUNK_ITERATOR* chunk = sf_get_chunk_iterator(file.handle(), &data);
  const int bytesPerSecond = sf_current_byterate(file.handle());
  if (chunk == nullptr || sf_get_chunk_size(chunk, &data) != 0 || bytesPerSecond <= 0) return seconds;
  // A program that writes to a pipe cannot know the size, and puts one near 2^31 or 2^32.
  const bool unknown = (data.datalen + 0x20000U) % 0x80000000U < 0x40000U;
  return unknown ? seconds : std::max(seconds, static_cast<double>(data.datalen) / bytesPerSecond);
}

Audio readSoundFile(const SoundFile& file, const FileKind& kind, int sampleRate, const MediaLimits& limits) {
  const SF_INFO& info = file.info();
  checkLength(claimedSeconds(file), limits);
  Audio audio{.sampleRate = rateToGive(sampleRate, info.samplerate)};
  Resampler resampler(info.samplerate, audio.sampleRate);
  if (info.frames != SF_COUNT_MAX) audio.samples.reserve(info.frames * audio.sampleRate / info.samplerate + 2);

  std::vector<float> frames(kBlock * info.channels);
  std::array<float, kBlock> converted;
  const auto keep = [&](size_t count) {
    audio.samples.insert(audio.samples.end(), &converted[0], &converted[0] + count);
  };
  for (sf_count_t total = 0, count; (count = sf_readf_float(file.handle(), frames.data(), kBlock)) > 0;) {
    if (sf_error(file.handle()) != SF_ERR_NO_ERROR) break;
    total += count;
    checkLength(static_cast<double>(total) / info.samplerate, limits);
    for (sf_count_t i = 0; i < count; ++i) {
      float sum = 0;
      for (int c = 0; c < info.channels; ++c) sum += audible(frames[i * info.channels + c]);
      frames[i] = sum / static_cast<float>(info.channels);
    }
    for (std::span<const float> mono(frames.data(), count); !mono.empty();) {
      const Resampler::Progress progress = resampler.process(mono, converted);
      keep(progress.written);
      mono = mono.subspan(progress.read);
    }
  }
  if (sf_error(file.handle()) != SF_ERR_NO_ERROR) failOnDamage(kind.name, sf_strerror(file.handle()));
  while (const size_t count = resampler.drain(converted)) keep(count);
  return audio;
}

Audio readWithFfmpeg(std::string_view bytes, const FileKind& kind, int sampleRate, const MediaLimits& limits) {
  try {
    const AudioHeader header = probeAudio(bytes, kind);
    checkLength(header.seconds, limits);
    Audio audio = audioFromFfmpeg(bytes, kind, rateToGive(sampleRate, header.sampleRate), limits);
    checkLength(static_cast<double>(audio.samples.size()) / audio.sampleRate, limits);
    return audio;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kIo) throw;
    failOnDamage(kind.name, error.what());
  }
}

// libsndfile guesses the length of such an MP3 from its first frame, and stops there.
bool isMp3OfUnknownLength(std::string_view bytes, const FileKind& kind) {
  const std::string_view head = afterId3Tag(bytes).substr(0, 64);
  return kind.name == "MP3" && head.find("Xing") == head.npos && head.find("Info") == head.npos;
}

Audio decodeAnyAudio(std::string_view bytes, int sampleRate, const MediaLimits& limits) {
  const FileKind kind = kindOfFile(bytes);
  if (kind.holds != Holds::kAudio) {
    fail(ErrorKind::kInvalidInput, "cannot be read as audio: {}. Use WAV, FLAC, MP3, Ogg, WebM or M4A.",
         describe(kind, bytes));
  }
  const bool guessed = isMp3OfUnknownLength(bytes, kind);
  if (!guessed || !hasProgram("ffmpeg")) {
    if (const SoundFile file(bytes); file.handle() != nullptr) {
      Audio audio = readSoundFile(file, kind, sampleRate, limits);
      if (!guessed || file.unreadBytes() < kBlock) return audio;
    }
  }
  return readWithFfmpeg(bytes, kind, sampleRate, limits);
}

}  // namespace

Audio decodeAudio(std::string_view bytes, std::string_view name, int sampleRate, const MediaLimits& limits) {
  try {
    Audio audio = decodeAnyAudio(bytes, sampleRate, limits);
    if (audio.samples.empty()) fail(ErrorKind::kInvalidInput, "the audio has no samples. Record or export it again.");
    std::ranges::transform(audio.samples, audio.samples.begin(), audible);
    return audio;
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", name, error.what());
  }
}

}  // namespace reprise
