#include "media/decode.h"

#include "base/files.h"

namespace reprise {

Image readImage(const std::filesystem::path& path, const MediaLimits& limits) {
  return decodeImage(readFile(path, kMaxMediaFileBytes), path.string(), limits);
}

Audio readAudio(const std::filesystem::path& path, int sampleRate, const MediaLimits& limits) {
  return decodeAudio(readFile(path, kMaxMediaFileBytes), path.string(), sampleRate, limits);
}

}  // namespace reprise
