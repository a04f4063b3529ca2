#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "cache/block_hash.h"
#include "reprise/request.h"

namespace reprise {

// The file of an image or audio part. It borrows the part's own bytes, or reads its path.
class MediaFile {
 public:
  // `label` names the part in errors, such as "image 2". Throws unless the part has just one source of its type.
  MediaFile(const Message::MessageContent& part, std::string label, size_t maxBytes);

  // Empty for a frame or PCM.
  std::string_view bytes() const { return given_.empty() ? read_ : given_; }
  const std::string& name() const { return name_; }

 private:
  std::string name_;
  std::string_view given_;
  std::string read_;
};

// `shape` says how the bytes are to be read, such as a frame's sides. A file has none.
BlockHash digestOfMedia(std::span<const std::byte> bytes, std::string_view shape = {});

// What is learned of a file serves only requests with the same scope, so that how long one takes tells nothing of
// another salt's files. A request that bypasses the cache has none.
std::optional<BlockHash> mediaScopeOf(const GenerationSettings& settings);

// However short it is, each audio part of a prompt costs a run of Whisper's encoder. This throws for too many.
void checkClipCount(size_t clips);

}  // namespace reprise
