#include <gif_lib.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "media/codecs/image_codecs.h"

namespace reprise {
namespace {

[[noreturn]] void failOnGif(int code) {
  const char* cause = GifErrorString(code);
  failOnDamage("GIF", cause == nullptr ? "it has no frame" : cause);
}

void check(const GifFileType& gif, int status) {
  if (status == GIF_ERROR) failOnGif(gif.Error);
}

int supply(GifFileType* gif, GifByteType* into, int count) {
  std::string_view& unread = *static_cast<std::string_view*>(gif->UserData);
  const size_t copied = unread.copy(reinterpret_cast<char*>(into), count);
  unread.remove_prefix(copied);
  return static_cast<int>(copied);
}

// Reads up to the first frame, and returns the colour that is transparent in it.
int skipExtensions(GifFileType& gif) {
  GraphicsControlBlock control{.TransparentColor = NO_TRANSPARENT_COLOR};
  while (true) {
    GifRecordType type{};
    check(gif, DGifGetRecordType(&gif, &type));
    if (type == IMAGE_DESC_RECORD_TYPE) return control.TransparentColor;
    if (type != EXTENSION_RECORD_TYPE) failOnGif(0);
    int code = 0;
    GifByteType* block = nullptr;
    check(gif, DGifGetExtension(&gif, &code, &block));
    if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr) DGifExtensionToGCB(block[0], block + 1, &control);
    while (block != nullptr) check(gif, DGifGetExtensionNext(&gif, &block));
  }
}

std::vector<int> rowsInFileOrder(const GifImageDesc& frame) {
  std::vector<int> rows;
  const auto add = [&](int first, int step) {
    for (int y = first; y < frame.Height; y += step) rows.push_back(y);
  };
  add(0, frame.Interlace ? 8 : 1);
  for (int step = 8; frame.Interlace && step > 1; step /= 2) add(step / 2, step);
  return rows;
}

}  // namespace

StoredImage decodeGif(std::string_view bytes, const MediaLimits& limits) {
  int code = 0;
  const auto close = [](GifFileType* opened) { DGifCloseFile(opened, nullptr); };
  const std::unique_ptr<GifFileType, decltype(close)> gif(DGifOpen(&bytes, supply, &code), close);
  if (!gif) failOnGif(code);
  const int transparent = skipExtensions(*gif);
  check(*gif, DGifGetImageDesc(gif.get()));

  const GifImageDesc& frame = gif->Image;
  const int width = std::max(gif->SWidth, frame.Left + frame.Width);
  const int height = std::max(gif->SHeight, frame.Top + frame.Height);
  checkImageSize(width, height, 0, limits);
  const ColorMapObject* palette = frame.ColorMap != nullptr ? frame.ColorMap : gif->SColorMap;
  if (palette == nullptr) failOnGif(D_GIF_ERR_NO_COLOR_MAP);
  if (frame.Width == 0) failOnGif(0);

  Image image = whiteImage(width, height);
  std::vector<GifPixelType> indexes(frame.Width);
  for (const int y : rowsInFileOrder(frame)) {
    check(*gif, DGifGetLine(gif.get(), indexes.data(), frame.Width));
    uint8_t* rgb = &image.rgb[(static_cast<size_t>(frame.Top + y) * width + frame.Left) * 3];
    for (const int index : indexes) {
      if (index != transparent && index < palette->ColorCount) {
        const GifColorType& colour = palette->Colors[index];
        rgb[0] = colour.Red;
        rgb[1] = colour.Green;
        rgb[2] = colour.Blue;
      }
      rgb += 3;
    }
  }
  return {std::move(image)};
}

}  // namespace reprise
