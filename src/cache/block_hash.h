#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace reprise {

// A SHA-256 digest that names a prefix, together with all else that its state depends on.
struct BlockHash {
  std::array<uint64_t, 4> words{};

  auto operator<=>(const BlockHash&) const = default;
};

inline constexpr size_t kBlockHashDigits = 2 * sizeof(BlockHash);
std::array<char, kBlockHashDigits> hexDigits(const BlockHash& hash);
std::string toHex(const BlockHash& hash);
std::optional<BlockHash> blockHashFromHex(std::string_view hex);

// The hash of the empty prefix. `description` must spell out all that changes the state: the model's content, the
// formats, the page size and so on. None of these functions allocates.
BlockHash rootHash(std::string_view description, std::string_view cacheSalt);

// The hash of a prefix that goes on from `parent` by a page, or by the start of one.
BlockHash chainHash(const BlockHash& parent, std::span<const int32_t> tokens);

// An unrelated key for each `tag`, such as one for each pool's share of a prefix's state.
BlockHash derivedHash(const BlockHash& hash, uint64_t tag);
BlockHash derivedHash(const BlockHash& hash, const BlockHash& tag);

// The state of the token at `position`, and so of all that follow, also depends on this content, such as an image.
struct MediaMark {
  int position = 0;
  BlockHash digest;
};

// The hashes of a growing sequence's full pages. It allocates nothing after construction, up to `maxTokens`.
class HashChain {
 public:
  // `media` is in ascending order.
  HashChain(const BlockHash& root, int pageSize, int maxTokens, std::vector<MediaMark> media = {});

  // `tokens` is the whole sequence so far. Only pages that have filled since the last call are hashed.
  void extend(std::span<const int32_t> tokens);

  int pageSize() const { return pageSize_; }
  std::span<const BlockHash> pages() const { return std::span(hashes_).subspan(1); }
  // What a page chains from: the page before it, or the root.
  const BlockHash& parentOf(int page) const { return hashes_[page]; }

  // The exact digest of a prefix whose full pages have been hashed. Where it ends with a page, it is that page's hash.
  BlockHash digest(std::span<const int32_t> prefix) const;

 private:
  BlockHash hashOf(size_t page, std::span<const int32_t> tokens) const;

  int pageSize_;
  std::vector<MediaMark> media_;
  std::vector<BlockHash> hashes_;  // the root comes first
};

}  // namespace reprise

template <>
struct std::hash<reprise::BlockHash> {
  size_t operator()(const reprise::BlockHash& hash) const noexcept { return hash.words[0]; }
};
