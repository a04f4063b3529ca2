#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace reprise {

// An incremental digest. SHA-1 is here only because Git names its blobs by it.
class Hasher {
 public:
  enum class Algorithm { kSha256, kSha1 };
  explicit Hasher(Algorithm algorithm = Algorithm::kSha256);

  Hasher& add(std::span<const std::byte> bytes);
  Hasher& add(std::string_view text) { return add(std::as_bytes(std::span(text))); }

  // Ends the digest, and returns it in lower-case hexadecimal.
  std::string finishHex();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace reprise
