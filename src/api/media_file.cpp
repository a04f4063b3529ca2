#include "api/media_file.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/numbers.h"
#include "base/utf8.h"

namespace reprise {

MediaFile::MediaFile(const Message::MessageContent& part, std::string label, size_t maxBytes)
    : name_(std::move(label)), given_(part.bytes) {
  const bool image = part.type == "image";
  const std::array sources{!part.content.empty(), !part.bytes.empty(), part.frame != nullptr, part.pcm != nullptr};
  if (std::ranges::count(sources, true) != 1 || (image ? part.pcm != nullptr : part.frame != nullptr)) {
    fail(ErrorKind::kInvalidInput, "{} needs just one source. Give it a path, a file's bytes or {}.", name_,
         image ? "a frame" : "PCM");
  }
  if (given_.size() > maxBytes) {
    fail(ErrorKind::kCapacity, "{} has {}, but may have {}. Send a smaller file.", name_, formatBytes(given_.size()),
         formatBytes(maxBytes));
  }
  if (part.content.empty()) return;
  name_ = printable(part.content);
  read_ = readFile(part.content, maxBytes);
}

BlockHash digestOfMedia(std::span<const std::byte> bytes, std::string_view shape) {
  return rootHash(shape, Hasher().add(bytes).finishHex());
}

std::optional<BlockHash> mediaScopeOf(const GenerationSettings& settings) {
  if (settings.contextCacheLookupPolicy == ContextCacheLookupPolicy::kBypass) return std::nullopt;
  return rootHash("media", settings.cacheSalt.value_or(""));
}

void checkClipCount(size_t clips) {
  constexpr size_t kMost = 256;
  if (clips <= kMost) return;
  fail(ErrorKind::kCapacity, "the prompt has {} audio parts, but may have {}. Send fewer.", clips, kMost);
}

}  // namespace reprise
