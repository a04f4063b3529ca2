#include "text/markers.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"

namespace reprise {

void Markers::add(const Tokenizer& tokenizer, std::string_view spelling) {
  const std::optional<int32_t> token = tokenizer.find(spelling);
  if (!token || !tokenizer.isControl(*token) || byteOf(*token)) return;
  if (kFirstByte + tokens_.size() > UINT8_MAX) fail(ErrorKind::kInternal, "the answer's format has too many markers.");
  tokens_.push_back(*token);
  spellings_.emplace_back(spelling);
}

std::string Markers::encode(std::string_view text) const {
  std::string encoded(text);
  for (size_t i = 0; i < spellings_.size(); ++i) {
    for (size_t at = 0; (at = encoded.find(spellings_[i], at)) != std::string::npos;) {
      encoded.replace(at, spellings_[i].size(), 1, static_cast<char>(kFirstByte + i));
    }
  }
  return encoded;
}

std::optional<char> Markers::byteOf(int32_t token) const {
  const auto found = std::ranges::find(tokens_, token);
  if (found == tokens_.end()) return std::nullopt;
  return static_cast<char>(kFirstByte + (found - tokens_.begin()));
}

void appendUnmarked(std::string_view text, std::string& out) {
  std::ranges::remove_copy_if(text, std::back_inserter(out), Markers::isMarker);
}

}  // namespace reprise
