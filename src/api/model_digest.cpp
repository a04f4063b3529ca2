#include "api/model_digest.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/system.h"
#include "formats/checkpoint.h"
#include "formats/json_field.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMemoVersion = "reprise digest 1";
constexpr size_t kDigestDigits = 64;

std::string hashFile(const MappedFile& file, const LoadProgress& progress) {
  // In pieces that are given back, or the whole file would count against --memory.
  const size_t size = file.bytes().size();
  const size_t piece = std::max(size_t{4} << 20, size / 128);
  Hasher hasher;
  for (size_t start = 0; start < size; start += piece) {
    if (progress) progress(start, size);
    hasher.add(file.text().substr(start, piece));
    file.release();
  }
  return hasher.finishHex();
}

// It ends with a checksum, so that a damaged memo is not believed.
std::string memoOf(const MappedFile& file, std::string_view digest) {
  const std::string body = fmt::format("{} {} {} ", digest, kMemoVersion, file.identity());
  return body + Hasher().add(body).finishHex() + "\n";
}

std::string digestOf(const MappedFile& file, const fs::path& memoFolder, const LoadProgress& progress) {
  if (memoFolder.empty()) return hashFile(file, progress);
  std::error_code ignored;
  const fs::path memo = memoFolder / Hasher().add(fs::weakly_canonical(file.path(), ignored).native()).finishHex();
  std::string digest;
  try {
    const std::string text = fs::is_regular_file(memo) ? readFile(memo, 1024) : "";
    digest = text.substr(0, kDigestDigits);
    if (text == memoOf(file, digest)) return digest;
  } catch (const std::runtime_error& error) {
    logDebug("hashing {} again: {}", file.path().string(), error.what());
  }
  digest = hashFile(file, progress);
  try {
    fs::create_directories(memoFolder);
    writeFile(memo, memoOf(file, digest));
  } catch (const std::runtime_error& error) {
    logDebug("not remembering the digest of {}: {}", file.path().string(), error.what());
  }
  return digest;
}

}  // namespace

ModelContent::ModelContent(const Checkpoint& checkpoint) {
  if (checkpoint.config) settings_ = JsonField(*checkpoint.config).dump();
  // In the order of the tensors' names, which renaming a file does not change.
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (tensor.file && std::ranges::count(files_, tensor.file) == 0) files_.push_back(tensor.file);
  }
  if (!checkpoint.gguf) return;
  // The first part of a split GGUF may hold the settings and no tensor.
  for (const auto& [key, value] : checkpoint.gguf->entries()) {
    if (!key.starts_with("tokenizer.")) settings_ += fmt::format("{} {} {}", key, value.encoded.size(), value.encoded);
  }
}

std::string ModelContent::digest(const fs::path& memoFolder, const LoadProgress& progress) const {
  Hasher hasher;
  for (const auto& file : files_) hasher.add(digestOf(*file, memoFolder, progress));
  return hasher.add(settings_).finishHex();
}

std::string weightsKey(const Program& program, const ModelContent& content, const RuntimeConfig& config,
                       const LoadProgress& progress) {
  std::string text;
  for (const Weight& weight : program.weights) text += fmt::format(" {}", infoOf(weight.type).name);
  // State that never leaves this runtime meets no other model, so its files need not be read.
  if (config.cacheDir.empty()) return text;
  const fs::path home = userCacheFolder();
  return text + content.digest(home.empty() ? home : home / "reprise" / "digests", progress);
}

}  // namespace reprise
