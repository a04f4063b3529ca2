#include "cache/block_hash.h"

// The calls that replace SHA256_Init allocate, and pages fill during decode.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <fmt/format.h>
#include <openssl/sha.h>

#include <algorithm>
#include <charconv>
#include <utility>

namespace reprise {
namespace {

// The first byte hashed, so that no input of one kind can pass for another.
enum class Domain : uint8_t { kRoot, kChain, kDerived, kMedia };

class Sha256 {
 public:
  explicit Sha256(Domain domain) {
    SHA256_Init(&context_);
    add(domain);
  }

  template <class T>
  Sha256& add(const T& value) {
    return addAll(std::span(&value, 1));
  }
  template <class T, size_t Extent>
  Sha256& addAll(std::span<T, Extent> values) {
    SHA256_Update(&context_, values.data(), values.size_bytes());
    return *this;
  }

  BlockHash finish() {
    BlockHash hash;
    SHA256_Final(reinterpret_cast<unsigned char*>(hash.words.data()), &context_);
    return hash;
  }

 private:
  SHA256_CTX context_{};
};

}  // namespace

std::array<char, kBlockHashDigits> hexDigits(const BlockHash& hash) {
  std::array<char, kBlockHashDigits> digits{};
  char* next = digits.data();
  for (const std::byte byte : std::as_bytes(std::span(hash.words))) {
    next = fmt::format_to(next, "{:02x}", std::to_integer<unsigned>(byte));
  }
  return digits;
}

std::string toHex(const BlockHash& hash) { return {hexDigits(hash).data(), kBlockHashDigits}; }

std::optional<BlockHash> blockHashFromHex(std::string_view hex) {
  if (hex.size() != kBlockHashDigits || hex.find_first_not_of("0123456789abcdef") != hex.npos) return std::nullopt;
  BlockHash hash;
  auto* bytes = reinterpret_cast<unsigned char*>(hash.words.data());
  for (size_t i = 0; i < sizeof hash; ++i) std::from_chars(&hex[2 * i], &hex[2 * i] + 2, bytes[i], 16);
  return hash;
}

BlockHash rootHash(std::string_view description, std::string_view cacheSalt) {
  // The length keeps a salt from posing as the end of a description.
  return Sha256(Domain::kRoot)
      .add(uint64_t{description.size()})
      .addAll(std::span(description))
      .addAll(std::span(cacheSalt))
      .finish();
}

BlockHash chainHash(const BlockHash& parent, std::span<const int32_t> tokens) {
  return Sha256(Domain::kChain).add(parent).addAll(tokens).finish();
}

BlockHash derivedHash(const BlockHash& hash, uint64_t tag) {
  return Sha256(Domain::kDerived).add(hash).add(tag).finish();
}

BlockHash derivedHash(const BlockHash& hash, const BlockHash& tag) {
  return Sha256(Domain::kDerived).add(hash).add(tag).finish();
}

HashChain::HashChain(const BlockHash& root, int pageSize, int maxTokens, std::vector<MediaMark> media)
    : pageSize_(pageSize), media_(std::move(media)) {
  hashes_.reserve(maxTokens / pageSize + 1);
  hashes_.push_back(root);
}

// `tokens` are the page's, or its first ones.
BlockHash HashChain::hashOf(size_t page, std::span<const int32_t> tokens) const {
  const int start = static_cast<int>(page) * pageSize_;
  BlockHash hash = chainHash(hashes_.at(page), tokens);
  for (auto mark = std::ranges::lower_bound(media_, start, {}, &MediaMark::position);
       mark != media_.end() && mark->position < start + std::ssize(tokens); ++mark) {
    hash = Sha256(Domain::kMedia).add(hash).add(mark->position).add(mark->digest).finish();
  }
  return hash;
}

void HashChain::extend(std::span<const int32_t> tokens) {
  for (size_t page = pages().size(); page < tokens.size() / pageSize_; ++page) {
    hashes_.push_back(hashOf(page, tokens.subspan(page * pageSize_, pageSize_)));
  }
}

BlockHash HashChain::digest(std::span<const int32_t> prefix) const {
  const size_t page = prefix.size() / pageSize_;
  const size_t rest = prefix.size() % pageSize_;
  return rest == 0 ? hashes_.at(page) : hashOf(page, prefix.last(rest));
}

}  // namespace reprise
