#pragma once

#include <string>
#include <string_view>

namespace reprise {

enum class Holds { kOther, kImage, kAudio };

struct FileKind {
  std::string_view name;  // empty where it is unknown
  Holds holds = Holds::kOther;
  std::string_view demuxer;  // ffmpeg's name for it, where ffmpeg may read it
};

FileKind kindOfFile(std::string_view bytes);

// What follows an ID3 tag, which may stand before any audio.
std::string_view afterId3Tag(std::string_view bytes);

// "its format is PDF", for an error.
std::string describe(const FileKind& kind, std::string_view bytes);

[[noreturn]] void failOnDamage(std::string_view format, std::string_view cause);

}  // namespace reprise
