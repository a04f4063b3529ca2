#include "media/decode.h"

#include <algorithm>

#include "base/files.h"

namespace reprise {

int audioSecondsIn(uint64_t bytes, int sampleRate) {
  // Where the length is not known beforehand, the samples are held twice for a moment.
  return static_cast<int>(std::min<uint64_t>(bytes / (2 * sizeof(float) * sampleRate), MediaLimits().maxSeconds));
}

Image readImage(const std::filesystem::path& path, const MediaLimits& limits) {
  return decodeImage(readFile(path, kMaxMediaFileBytes), path.string(), limits);
}

Audio readAudio(const std::filesystem::path& path, int sampleRate, const MediaLimits& limits) {
  return decodeAudio(readFile(path, kMaxMediaFileBytes), path.string(), sampleRate, limits);
}

}  // namespace reprise
