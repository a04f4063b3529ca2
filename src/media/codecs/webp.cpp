#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "media/codecs/image_codecs.h"

namespace reprise {

StoredImage decodeWebp(std::string_view bytes, const MediaLimits& limits) {
  const WebPData data{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
  int width = 0;
  int height = 0;
  if (WebPGetInfo(data.bytes, data.size, &width, &height) == 0) failOnDamage("WebP", "its header is not valid");
  // Two canvases, and a lossless file's own pixels.
  checkImageSize(width, height, 12, limits);

  // The decoder of animations reads still images too.
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(WebPAnimDecoderNew(&data, nullptr),
                                                                             WebPAnimDecoderDelete);
  WebPAnimInfo canvas{};
  uint8_t* rgba = nullptr;
  int milliseconds = 0;
  if (!decoder || WebPAnimDecoderGetInfo(decoder.get(), &canvas) == 0 ||
      WebPAnimDecoderGetNext(decoder.get(), &rgba, &milliseconds) == 0) {
    failOnDamage("WebP", "its first frame is not valid");
  }
  StoredImage stored{whiteImage(static_cast<int>(canvas.canvas_width), static_cast<int>(canvas.canvas_height))};
  blendOntoWhite(rgba, stored.image.rgb);
  WebPChunkIterator exif;
  if (WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder.get()), "EXIF", 1, &exif) != 0) {
    stored.exif.assign(exif.chunk.bytes, exif.chunk.bytes + exif.chunk.size);
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return stored;
}

}  // namespace reprise
