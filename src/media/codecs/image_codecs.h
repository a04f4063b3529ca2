#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "media/codecs/file_kind.h"
#include "media/decode.h"

namespace reprise {

// Pixels as the file stores them, and the EXIF block that says which way is up.
struct StoredImage {
  Image image;
  std::string exif;
};

StoredImage decodeJpeg(std::string_view bytes, const MediaLimits& limits);
StoredImage decodePng(std::string_view bytes, const MediaLimits& limits);
StoredImage decodeWebp(std::string_view bytes, const MediaLimits& limits);
StoredImage decodeGif(std::string_view bytes, const MediaLimits& limits);

// Each decoder calls this with its header's size, before it lets its library allocate. `workPerPixel` is the bytes
// that it holds beside the result.
void checkImageSize(int64_t width, int64_t height, double workPerPixel, const MediaLimits& limits);

Image whiteImage(int width, int height);

void blendOntoWhite(const uint8_t* rgba, std::span<uint8_t> rgb);

}  // namespace reprise
