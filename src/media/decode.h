#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string_view>

#include "reprise/media.h"

// Files become pixels and samples here. A format is told by its bytes, never by its name. Errors start with `name`.
namespace reprise {

// A header that claims more is refused before anything is decoded.
struct MediaLimits {
  int64_t maxPixels = 120'000'000;
  int maxSeconds = 2 * 3600;
  uint64_t maxImageBytes = UINT64_MAX;  // of memory, while an image is decoded and turned upright
};

// The most memory that decoding takes, and the longest audio, up to the default limit, that so much memory allows.
uint64_t audioBytesFor(int seconds, int sampleRate);
int audioSecondsIn(uint64_t bytes, int sampleRate);

inline constexpr int kMaxImageFileSide = 65'535;
inline constexpr size_t kMaxImageFileBytes = size_t{256} << 20;
inline constexpr size_t kMaxMediaFileBytes = size_t{2} << 30;

// Upright, and onto white where it is transparent. An animation gives its first frame.
Image decodeImage(std::string_view bytes, std::string_view name, const MediaLimits& limits = {});
// What its header claims, up to the default limit. 0 where it is damaged, or only ffmpeg can tell.
int64_t imagePixels(std::string_view bytes);
Image readImage(const std::filesystem::path& path, const MediaLimits& limits = {});

// Mixed down to one channel, at `sampleRate`. With 0 it keeps the file's rate, where that is at most 48,000.
Audio decodeAudio(std::string_view bytes, std::string_view name, int sampleRate = 0, const MediaLimits& limits = {});
Audio readAudio(const std::filesystem::path& path, int sampleRate = 0, const MediaLimits& limits = {});

}  // namespace reprise
