#include "base/hash.h"

#include <openssl/evp.h>

#include <array>

#include "base/error.h"

namespace reprise {

Hasher::Hasher(Algorithm algorithm) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  const EVP_MD* digest = algorithm == Algorithm::kSha256 ? EVP_sha256() : EVP_sha1();
  if (!context_ || EVP_DigestInit_ex(context_.get(), digest, nullptr) != 1) {
    fail(ErrorKind::kInternal, "OpenSSL cannot start a digest. Check its configuration.");
  }
}

Hasher& Hasher::add(std::span<const std::byte> bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
  return *this;
}

std::string Hasher::finishHex() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  EVP_DigestFinal_ex(context_.get(), digest.data(), &length);
  std::string hex;
  for (const unsigned char byte : std::span(digest).first(length)) hex += fmt::format("{:02x}", byte);
  return hex;
}

}  // namespace reprise
