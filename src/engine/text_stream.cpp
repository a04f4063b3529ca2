#include "engine/text_stream.h"

#include <utility>

namespace reprise {

TextStream::TextStream(Detokenizer detokenizer, std::span<const std::string> stops)
    : detokenizer_(std::move(detokenizer)), stops_(stops) {
  decoded_.reserve(maxBytesPerToken());
  shown_.reserve(maxBytesPerToken() + stops_.maxHeldBytes());
}

void TextStream::filterDecoded() {
  shown_.clear();
  stops_.push(decoded_, shown_);
  decoded_.clear();
}

std::string_view TextStream::push(int32_t token) {
  detokenizer_.push(token, decoded_);
  filterDecoded();
  return shown_;
}

std::string_view TextStream::finish() {
  detokenizer_.finish(decoded_);
  filterDecoded();
  stops_.finish(shown_);
  return shown_;
}

}  // namespace reprise
