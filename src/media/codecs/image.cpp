#include <libexif/exif-data.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"
#include "media/codecs/ffmpeg.h"
#include "media/codecs/file_kind.h"
#include "media/codecs/image_codecs.h"

namespace reprise {
namespace {

struct TooManyPixels : Error {
  TooManyPixels(const std::string& message, int64_t claimed) : Error(ErrorKind::kCapacity, message), pixels(claimed) {}
  int64_t pixels;
};

// From 1, which is upright, to 8.
int orientationOf(std::string exif) {
  constexpr std::string_view kHeader("Exif\0\0", 6);
  if (exif.empty()) return 1;
  if (!exif.starts_with(kHeader)) exif.insert(0, kHeader);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  if (!data) return 1;
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), reinterpret_cast<const unsigned char*>(exif.data()), exif.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

Image upright(Image stored, int orientation) {
  if (orientation == 1) return stored;
  // The stored image is mirrored first, and transposed then.
  struct Turn {
    bool fromRight, fromBottom, transposed;
  };
  constexpr std::array<Turn, 7> kTurns = {{{true, false, false},
                                           {true, true, false},
                                           {false, true, false},
                                           {false, false, true},
                                           {false, true, true},
                                           {true, true, true},
                                           {true, false, true}}};
  const Turn turn = kTurns[orientation - 2];
  const ptrdiff_t rowBytes = ptrdiff_t{3} * stored.width;
  const uint8_t* corner =
      stored.rgb.data() + (turn.fromRight ? rowBytes - 3 : 0) + (turn.fromBottom ? rowBytes * (stored.height - 1) : 0);
  ptrdiff_t right = turn.fromRight ? -3 : 3;
  ptrdiff_t down = turn.fromBottom ? -rowBytes : rowBytes;
  if (turn.transposed) std::swap(right, down);

  Image image = turn.transposed ? whiteImage(stored.height, stored.width) : whiteImage(stored.width, stored.height);
  // In strips, so that the rows which a transposition reads stay in the cache.
  const int strip = turn.transposed ? 128 : image.width;
  for (int left = 0; left < image.width; left += strip) {
    const int count = std::min(strip, image.width - left);
    for (ptrdiff_t y = 0; y < image.height; ++y) {
      uint8_t* row = &image.rgb[(y * image.width + left) * 3];
      for (int x = 0; x < count; ++x) std::memcpy(row + 3 * x, corner + y * down + (left + x) * right, 3);
    }
  }
  return image;
}

StoredImage decodeStored(std::string_view bytes, const MediaLimits& limits) {
  const FileKind kind = kindOfFile(bytes);
  if (kind.name == "JPEG") return decodeJpeg(bytes, limits);
  if (kind.name == "PNG") return decodePng(bytes, limits);
  if (kind.name == "WebP") return decodeWebp(bytes, limits);
  if (kind.name == "GIF") return decodeGif(bytes, limits);
  if (kind.holds == Holds::kImage && !kind.demuxer.empty())
    return decodePng(pngFromFfmpeg(bytes, kind, limits), limits);
  fail(kind.holds == Holds::kImage ? ErrorKind::kUnsupported : ErrorKind::kInvalidInput,
       "cannot be read as an image: {}. Use JPEG, PNG, WebP or GIF.", describe(kind, bytes));
}

}  // namespace

void checkImageSize(int64_t width, int64_t height, double workPerPixel, const MediaLimits& limits) {
  if (width < 1 || height < 1) fail(ErrorKind::kInvalidInput, "the image has no pixels. Export it again.");
  if (std::max(width, height) > kMaxImageFileSide || width * height > limits.maxPixels) {
    throw TooManyPixels(fmt::format("the image is {} x {}, but the limit is {} pixels, and {} a side. Scale it down.",
                                    width, height, withCommas(limits.maxPixels), withCommas(kMaxImageFileSide)),
                        width * height);
  }
  // Turning it takes a second copy, once the decoder has let go of its own.
  const auto bytes = static_cast<uint64_t>(static_cast<double>(width * height) * (3 + std::max(workPerPixel, 3.0)));
  if (bytes <= limits.maxImageBytes) return;
  fail(ErrorKind::kCapacity,
       "the image is {} x {} and takes {} to decode, but the limit is {}. Scale it down, or raise --memory.", width,
       height, formatBytes(bytes), formatBytes(limits.maxImageBytes));
}

Image whiteImage(int width, int height) {
  return {width, height, std::vector<uint8_t>(size_t{3} * width * height, 255)};
}

void blendOntoWhite(const uint8_t* rgba, std::span<uint8_t> rgb) {
  for (size_t i = 0; i < rgb.size(); i += 3, rgba += 4) {
    for (int c = 0; c < 3; ++c) rgb[i + c] = 255 - ((255 - rgba[c]) * rgba[3] + 127) / 255;
  }
}

int64_t imagePixels(std::string_view bytes) {
  if (!kindOfFile(bytes).demuxer.empty()) return 0;
  try {
    // With no pixels allowed, each decoder stops at its header.
    decodeStored(bytes, {.maxPixels = 0});
    return 0;
  } catch (const TooManyPixels& refusal) {
    return std::min(refusal.pixels, MediaLimits().maxPixels);
  } catch (const Error&) {
    return 0;
  }
}

Image decodeImage(std::string_view bytes, std::string_view name, const MediaLimits& limits) {
  try {
    StoredImage stored = decodeStored(bytes, limits);
    return upright(std::move(stored.image), orientationOf(std::move(stored.exif)));
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", name, error.what());
  }
}

}  // namespace reprise
