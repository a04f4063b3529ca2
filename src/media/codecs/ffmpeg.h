#pragma once

#include <string>
#include <string_view>

#include "media/codecs/file_kind.h"
#include "media/decode.h"

// The formats that no library here reads go through the ffmpeg program, which sees nothing but the bytes.
namespace reprise {

std::string pngFromFfmpeg(std::string_view bytes, const FileKind& kind, const MediaLimits& limits);

struct AudioHeader {
  int sampleRate = 0;
  double seconds = 0;  // 0 where it does not say, as in a browser's recording
};

AudioHeader probeAudio(std::string_view bytes, const FileKind& kind);

// Mixed down. It stops a second after the limit.
Audio audioFromFfmpeg(std::string_view bytes, const FileKind& kind, int sampleRate, const MediaLimits& limits);

}  // namespace reprise
