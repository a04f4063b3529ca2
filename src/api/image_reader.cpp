#include "api/image_reader.h"

#include <algorithm>
#include <filesystem>
#include <span>
#include <system_error>
#include <utility>

#include "api/media_file.h"
#include "base/error.h"
#include "base/numbers.h"
#include "media/decode.h"

namespace reprise {
namespace {

constexpr uint64_t kLeastDecodingBytes = uint64_t{96} << 20;  // enough for a photo of 16 megapixels

void checkFrame(const Image& frame, std::string_view name) {
  const int64_t pixels = int64_t{frame.width} * frame.height;
  if (pixels > MediaLimits().maxPixels) {
    fail(ErrorKind::kCapacity, "{} has {} pixels, but may have {}. Scale it down.", name, withCommas(pixels),
         withCommas(MediaLimits().maxPixels));
  }
  if (std::max(frame.width, frame.height) > kMaxImageFileSide) {
    fail(ErrorKind::kCapacity, "{} is a frame of {}x{}, but may have {} pixels a side. Scale it down.", name,
         frame.width, frame.height, withCommas(kMaxImageFileSide));
  }
  if (frame.width < 1 || frame.height < 1 || std::ssize(frame.rgb) != 3 * pixels) {
    fail(ErrorKind::kInvalidInput, "{} is a frame of {}x{} with {} bytes. Give it pixels of three bytes each.", name,
         frame.width, frame.height, withCommas(std::ssize(frame.rgb)));
  }
}

BlockHash digestOf(const Image& image) {
  return digestOfMedia(std::as_bytes(std::span(image.rgb)), fmt::format("rgb {}x{}", image.width, image.height));
}

}  // namespace

uint64_t ImageReader::decodingBytes() const { return std::max(kLeastDecodingBytes, memoryLimit_ / 16); }

int64_t ImageReader::claimedPixels(const Message::MessageContent& part, const std::string& label) {
  if (part.frame) return std::ssize(part.frame->rgb) / 3;
  // A pipe can be read only once.
  if (std::error_code ignored; part.bytes.empty() && !std::filesystem::is_regular_file(part.content, ignored)) return 0;
  return imagePixels(MediaFile(part, label, kMaxImageFileBytes).bytes());
}

std::shared_ptr<const Attachment> ImageReader::read(const Message::MessageContent& part, const std::string& label,
                                                    const std::optional<BlockHash>& scope, int64_t& pixels) {
  const MediaFile file(part, label, kMaxImageFileBytes);
  if (part.frame) checkFrame(*part.frame, label);
  const Source source{part.frame, file.bytes(), file.name()};
  const BlockHash given = part.frame ? digestOf(*part.frame) : digestOfMedia(std::as_bytes(std::span(file.bytes())));
  const BlockHash key = derivedHash(given, scope.value_or(BlockHash()));

  std::optional<Known> known = scope ? known_.find(key) : std::nullopt;
  Loader loader;
  if (known && (affords(source.size()) || source.size() <= known->scaledBytes)) {
    loader = holdSource(source);
  } else {
    ImagePieces pieces = scale(source, &known.emplace(Known{given}));
    if (scope) known_.add(key, *known);
    const size_t bytes = known->scaledBytes;
    loader = affords(bytes) || bytes <= source.size() ? holdScaled(std::move(pieces), bytes) : holdSource(source);
  }
  pixels += int64_t{known->width} * known->height;
  const ImageLayout layout = encoder_->layout(known->width, known->height);
  return std::make_shared<const Attachment>(
      Attachment{known->digest, layout, layout.tokens / layout.steps, std::move(loader)});
}

ImagePieces ImageReader::scale(const Source& source, Known* known) {
  const std::lock_guard lock(decoding_);
  const MediaLimits limits{.maxImageBytes = memoryLimit_ > 0 ? decodingBytes() : UINT64_MAX};
  const Image decoded = source.frame ? Image() : decodeImage(source.bytes, source.name, limits);
  const Image& image = source.frame ? *source.frame : decoded;
  ImagePieces pieces = encoder_->prepare(image);
  if (known == nullptr) return pieces;
  // A frame is known by its pixels already.
  if (!source.frame) known->digest = digestOf(image);
  known->width = image.width;
  known->height = image.height;
  for (const Image& piece : pieces) known->scaledBytes += piece.rgb.size();
  return pieces;
}

// The bytes count as held for as long as the result lives, and so does this reader.
std::shared_ptr<const void> ImageReader::charge(size_t bytes) {
  held_ += bytes;
  return {nullptr, [self = shared_from_this(), bytes](const void*) { self->held_ -= bytes; }};
}

ImageReader::Loader ImageReader::holdSource(Source source) {
  return [this, held = charge(source.size()), frame = std::move(source.frame), bytes = std::string(source.bytes),
          name = std::move(source.name)] {
    return std::make_shared<const ImagePieces>(scale({frame, bytes, name}, nullptr));
  };
}

ImageReader::Loader ImageReader::holdScaled(ImagePieces pieces, size_t bytes) {
  return [held = charge(bytes), scaled = std::make_shared<const ImagePieces>(std::move(pieces))] { return scaled; };
}

}  // namespace reprise
