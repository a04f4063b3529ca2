#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "api/memo.h"
#include "engine/attachments.h"
#include "reprise/request.h"

namespace reprise {

// Turns image parts into what the engine takes. Any thread may call it, and one image is decoded at a time.
//
// A file that it has seen is known by its bytes, and is decoded again only if the engine asks for its pixels. So a
// waiting request holds a new image scaled, and a known one as it came. Past a budget it holds whichever is smaller.
class ImageReader : public std::enable_shared_from_this<ImageReader> {
 public:
  static constexpr size_t kHeldBytes = size_t{64} << 20;

  // Under a limit on the process's memory, it refuses an image that takes more than decodingBytes(). 0 is no limit.
  ImageReader(std::shared_ptr<const VisionEncoder> encoder, uint64_t memoryLimit)
      : encoder_(std::move(encoder)), memoryLimit_(memoryLimit) {}

  uint64_t decodingBytes() const;

  // By the file's header, without decoding. 0 where that cannot tell.
  static int64_t claimedPixels(const Message::MessageContent& part, const std::string& label);

  // What it learns serves only calls with the same `scope`, and without one it learns nothing. It adds the
  // image's pixels to `pixels`.
  std::shared_ptr<const Attachment> read(const Message::MessageContent& part, const std::string& label,
                                         const std::optional<BlockHash>& scope, int64_t& pixels);

 private:
  struct Known {
    BlockHash digest;
    int width = 0;
    int height = 0;
    size_t scaledBytes = 0;
  };

  struct Source {
    std::shared_ptr<const Image> frame;
    std::string_view bytes;
    std::string name;

    size_t size() const { return frame ? frame->rgb.size() : bytes.size(); }
  };

  using Loader = decltype(Attachment::pieces);

  // Fills `known`, unless that is null.
  ImagePieces scale(const Source& source, Known* known);
  bool affords(size_t bytes) const { return held_ + bytes <= kHeldBytes; }
  std::shared_ptr<const void> charge(size_t bytes);
  Loader holdSource(Source source);
  Loader holdScaled(ImagePieces pieces, size_t bytes);

  const std::shared_ptr<const VisionEncoder> encoder_;
  const uint64_t memoryLimit_;
  Memo<Known> known_{4096};
  std::mutex decoding_;
  std::atomic<size_t> held_ = 0;
};

}  // namespace reprise
