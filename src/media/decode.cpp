#include "media/decode.h"

#include <algorithm>

#include "base/files.h"

namespace reprise {

// Where the length is not known beforehand, the samples are held twice for a moment.
uint64_t audioBytesFor(int seconds, int sampleRate) { return 2 * sizeof(float) * seconds * sampleRate; }

int audioSecondsIn(uint64_t bytes, int sampleRate) {
  return static_cast<int>(std::min<uint64_t>(bytes / audioBytesFor(1, sampleRate), MediaLimits().maxSeconds));
}

Image readImage(const std::filesystem::path& path, const MediaLimits& limits) {
  return decodeImage(readFile(path, kMaxImageFileBytes), path.string(), limits);
}

Audio readAudio(const std::filesystem::path& path, int sampleRate, const MediaLimits& limits) {
  return decodeAudio(readFile(path, kMaxMediaFileBytes), path.string(), sampleRate, limits);
}

}  // namespace reprise
