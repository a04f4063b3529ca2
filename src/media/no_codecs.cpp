// Stands in for the folder codecs, in a build that leaves it out.
#ifndef REPRISE_WITH_CODECS

#include "base/error.h"
#include "media/compress.h"
#include "media/decode.h"

namespace reprise {
namespace {

[[noreturn]] void failWithoutCodecs(std::string_view name) {
  fail(ErrorKind::kUnsupported,
       "{}: this build has no media codecs. Pass pixels or samples, or build with -DREPRISE_BUILD_MEDIA=ON.", name);
}

}  // namespace

Image decodeImage(std::string_view, std::string_view name, const MediaLimits&) { failWithoutCodecs(name); }

int64_t imagePixels(std::string_view) { return 0; }

Audio decodeAudio(std::string_view, std::string_view name, int, const MediaLimits&) { failWithoutCodecs(name); }

bool canCompress(AudioCodec) { return false; }

std::string compressAudio(const Audio&, AudioCodec) { failWithoutCodecs("compressed audio"); }

}  // namespace reprise

#endif
