#include "media/compress.h"

#include "base/error.h"
#include "media/codecs/sound_file.h"

namespace reprise {
namespace {

int formatOf(AudioCodec codec) {
  constexpr int kMpegLayer3 = 0x230082;  // which older headers do not name
  if (codec == AudioCodec::kMp3) return kMpegLayer3;
  return codec == AudioCodec::kFlac ? SF_FORMAT_FLAC | SF_FORMAT_PCM_16 : SF_FORMAT_OGG | SF_FORMAT_OPUS;
}

}  // namespace

bool canCompress(AudioCodec codec) { return SoundFile(formatOf(codec), 48'000).handle() != nullptr; }

std::string compressAudio(const Audio& audio, AudioCodec codec) {
  SoundFile file(formatOf(codec), audio.sampleRate);
  if (file.handle() == nullptr) {
    fail(ErrorKind::kUnsupported, "this libsndfile cannot write the format at {} Hz. Use WAV.", audio.sampleRate);
  }
  sf_command(file.handle(), SFC_SET_CLIPPING, nullptr, SF_TRUE);
  if (sf_writef_float(file.handle(), audio.samples.data(), std::ssize(audio.samples)) != std::ssize(audio.samples)) {
    fail(ErrorKind::kInternal, "cannot compress the audio: {}", sf_strerror(file.handle()));
  }
  return file.close();
}

}  // namespace reprise
