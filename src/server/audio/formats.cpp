#include "server/audio/formats.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "media/wav.h"

namespace reprise::server {

AudioFormat readAudioFormat(const JsonField& field, std::string_view fallback, std::string_view bareName) {
  const std::array<AudioFormat, 5> formats = {{{"mp3", "audio/mpeg", AudioCodec::kMp3},
                                               {"opus", "audio/ogg", AudioCodec::kOpus},
                                               {"flac", "audio/flac", AudioCodec::kFlac},
                                               {"wav", "audio/wav"},
                                               {bareName, "audio/pcm"}}};
  const std::string name = field.get<std::string>().value_or(std::string(fallback));
  const auto* found = std::ranges::find(formats, name, &AudioFormat::name);
  if (found == formats.end()) field.refuse(fmt::format("mp3, opus, flac, wav or {}", bareName));
  if (found->codec && !canCompress(*found->codec)) {
    fail(ErrorKind::kUnsupported, "this server's libsndfile cannot write {}. Set {} to wav.", name, field.path());
  }
  return *found;
}

std::string encodeAudio(Audio audio, const AudioFormat& format) {
  if (format.codec) {
    // Text such as "..." makes no sound, and players refuse a compressed file with none.
    if (audio.samples.empty()) audio.samples.resize(audio.sampleRate / 10);
    return compressAudio(audio, *format.codec);
  }
  if (format.name == "wav") return encodeWav(audio);
  std::string bytes;
  appendPcm16(audio.samples, bytes);
  return bytes;
}

}  // namespace reprise::server
