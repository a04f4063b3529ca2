#include "formats/hub_cache.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "base/numbers.h"
#include "formats/hub_names.h"
#include "formats/json.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

constexpr int kListingVersion = 1;
constexpr size_t kMaxRefBytes = 256;

std::string folderName(std::string repo) {
  if (const size_t slash = repo.find('/'); slash != std::string::npos) repo.replace(slash, 1, "--");
  return "models--" + repo;
}

std::optional<uint64_t> sizeOf(const fs::path& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  return error ? std::nullopt : std::optional(size);
}

void createFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) failOnFile("create", folder, error.value());
}

void writeWhole(const fs::path& path, std::string_view content) {
  createFolder(path.parent_path());
  writeFile(path, content);
}

std::string readRef(const fs::path& path) {
  if (sizeOf(path).value_or(kMaxRefBytes) >= kMaxRefBytes) return "";
  const std::string text = readFile(path, kMaxRefBytes);
  return text.substr(0, text.find_first_of("\r\n"));
}

}  // namespace

HubSnapshot::HubSnapshot(const fs::path& cache, const std::string& repo, std::string commit)
    : root_(cache / folderName(repo)), locks_(cache / ".locks" / folderName(repo)), commit_(std::move(commit)) {}

std::optional<HubSnapshot> HubSnapshot::find(const fs::path& cache, const std::string& repo,
                                             const std::string& revision) {
  std::string commit = isCommitHash(revision) ? revision : readRef(cache / folderName(repo) / "refs" / revision);
  if (!isCommitHash(commit)) return std::nullopt;
  return HubSnapshot(cache, repo, std::move(commit));
}

std::set<std::string> HubSnapshot::presentFiles() const {
  std::set<std::string> files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder(), error), end; !error && entry != end; entry.increment(error)) {
    if (sizeOf(entry->path())) files.insert(entry->path().lexically_relative(folder()).string());
  }
  return files;
}

bool HubSnapshot::has(const std::string& path, const HubFile& file) const {
  return sizeOf(folder() / path) == file.size;
}

bool HubSnapshot::hasBlob(const HubFile& file) const {
  return isBlobHash(file.blob()) && sizeOf(blobPath(file)) == file.size;
}

uint64_t HubSnapshot::partialBytes(const HubFile& file) const {
  return std::min(sizeOf(partialPath(file)).value_or(0), file.size);
}

bool HubSnapshot::isKnownAbsent(const std::string& path) const {
  return sizeOf(root_ / ".no_exist" / commit_ / path).has_value();
}

std::optional<HubListing> HubSnapshot::readListing() const {
  try {
    const Json stored = readJsonFile(listingPath());
    if (stored.at("format_version") != kListingVersion) return std::nullopt;
    HubListing listing;
    for (const auto& [path, file] : stored.at("files").items()) {
      if (!isSafeRelativePath(path)) continue;
      listing[path] = {file.at("size").get<uint64_t>(), file.value("blob_id", ""), file.value("lfs_sha256", "")};
    }
    return listing;
  } catch (const std::exception& error) {
    logDebug("no usable listing: {}", error.what());
    return std::nullopt;
  }
}

void HubSnapshot::prepare(uint64_t bytes) const {
  createFolder(root_ / "blobs");
  createFolder(locks_);
  std::error_code unknown;
  const uint64_t free = fs::space(root_, unknown).available;
  if (!unknown && bytes > free) {
    fail(ErrorKind::kIo,
         "the download needs {} but the disk of {} has {} free. Free some disk space, or set HF_HUB_CACHE to a folder "
         "on another disk.",
         formatBytes(bytes), root_.string(), formatBytes(free));
  }
}

void HubSnapshot::link(const std::string& path, const HubFile& file) const {
  const fs::path pointer = folder() / path;
  createFolder(pointer.parent_path());
  std::error_code error;
  fs::remove(pointer, error);
  fs::create_symlink(blobPath(file).lexically_relative(pointer.parent_path()), pointer, error);
  // FAT and some network drives have no links, so there the snapshot holds the content itself.
  if (error == std::errc::operation_not_permitted || error == std::errc::operation_not_supported ||
      error == std::errc::function_not_supported) {
    fs::rename(blobPath(file), pointer, error);
  }
  if (error && !has(path, file)) failOnFile("write", pointer, error.value());
}

void HubSnapshot::writeListing(const HubListing& listing) const {
  if (readListing()) return;
  nlohmann::json files;
  for (const auto& [path, file] : listing) {
    // The hub hides a gated model's hashes from strangers. Stored, they would mislead a later client that has access.
    if (!isBlobHash(file.blob())) return;
    files[path] = {{"size", file.size}, {"blob_id", file.gitHash}};
    if (!file.sha256.empty()) files[path].update({{"lfs_sha256", file.sha256}, {"lfs_size", file.size}});
  }
  writeWhole(listingPath(), nlohmann::json{{"format_version", kListingVersion}, {"files", files}}.dump(1));
}

void HubSnapshot::writeRef(const std::string& revision) const {
  const fs::path path = root_ / "refs" / revision;
  if (revision != commit_ && readRef(path) != commit_) writeWhole(path, commit_);
}

}  // namespace reprise
