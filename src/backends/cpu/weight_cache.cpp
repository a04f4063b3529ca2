#include "backends/cpu/weight_cache.h"

#include <algorithm>
#include <chrono>
#include <tuple>
#include <vector>

#include "base/files.h"
#include "base/log.h"
#include "reprise/error.h"

namespace reprise::cpu {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kDiskReserve = uint64_t{1} << 30;
constexpr std::string_view kExtension = ".panels";

}  // namespace

fs::path WeightCache::pathOf(const std::string& key) const { return folder_ / (key + std::string(kExtension)); }

std::unique_ptr<MappedFile> WeightCache::find(const std::string& key, size_t bytes) const {
  try {
    auto file = std::make_unique<MappedFile>(pathOf(key));
    if (file->bytes().size() != bytes + key.size()) return nullptr;
    file->preload();
    if (!file->text().ends_with(key)) return nullptr;
    std::error_code readOnly;
    fs::last_write_time(file->path(), fs::file_time_type::clock::now(), readOnly);
    return file;
  } catch (const Error& error) {
    logDebug("repacking the weights: {}", error.what());
    return nullptr;
  }
}

void WeightCache::shrinkTo(uint64_t bytes) const {
  std::vector<std::tuple<fs::file_time_type, uint64_t, fs::path>> entries;
  uint64_t total = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (entry.path().filename().string().find(kExtension) == std::string::npos) continue;
    const bool unfinished = entry.path().extension() != kExtension;
    if (unfinished && fs::file_time_type::clock::now() - entry.last_write_time() > std::chrono::hours(1)) {
      fs::remove(entry.path());  // its writer was killed
      continue;
    }
    entries.emplace_back(entry.last_write_time(), entry.file_size(), entry.path());
    total += entry.file_size();
  }
  std::ranges::sort(entries);
  for (const auto& [used, size, path] : entries) {
    if (total <= bytes) break;
    fs::remove(path);
    total -= size;
  }
}

void WeightCache::store(const std::string& key, std::span<const std::byte> bytes) const {
  const uint64_t size = bytes.size() + key.size();
  if (size > capacity_) return;
  try {
    fs::create_directories(folder_);
    shrinkTo(capacity_ - size);
    if (fs::space(folder_).available < size + kDiskReserve) return;
    AtomicFile file(pathOf(key));
    file.write(bytes);
    file.write(key);
    file.commit();
  } catch (const std::runtime_error& error) {
    logDebug("not keeping the repacked weights: {}", error.what());
  }
}

}  // namespace reprise::cpu
