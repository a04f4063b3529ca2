#include "media/decode.h"

#include "base/error.h"
#include "base/files.h"

namespace reprise {

#ifndef REPRISE_WITH_CODECS
namespace {

[[noreturn]] void failWithoutCodecs(std::string_view name) {
  fail(ErrorKind::kUnsupported,
       "{}: this build decodes no media files. Pass pixels or samples, or build with -DREPRISE_BUILD_MEDIA=ON.", name);
}

}  // namespace

Image decodeImage(std::string_view, std::string_view name, const MediaLimits&) { failWithoutCodecs(name); }

Audio decodeAudio(std::string_view, std::string_view name, int, const MediaLimits&) { failWithoutCodecs(name); }
#endif

Image readImage(const std::filesystem::path& path, const MediaLimits& limits) {
  return decodeImage(readFile(path, kMaxMediaFileBytes), path.string(), limits);
}

Audio readAudio(const std::filesystem::path& path, int sampleRate, const MediaLimits& limits) {
  return decodeAudio(readFile(path, kMaxMediaFileBytes), path.string(), sampleRate, limits);
}

}  // namespace reprise
