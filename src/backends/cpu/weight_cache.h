#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "base/mapped_file.h"

namespace reprise::cpu {

// A folder of repacked weights. It only saves time: whatever goes wrong with it costs a repacking, never an error.
// An entry is the packed bytes and then its key, which holds the format's version.
class WeightCache {
 public:
  static constexpr uint64_t kDefaultCapacity = uint64_t{16} << 30;

  explicit WeightCache(std::filesystem::path folder, uint64_t capacity = kDefaultCapacity)
      : folder_(std::move(folder)), capacity_(capacity) {}

  // Null unless a whole entry of that size is there.
  std::unique_ptr<MappedFile> find(const std::string& key, size_t bytes) const;

  // Makes room by removing the entries used longest ago. It never takes the disk's last gigabyte.
  void store(const std::string& key, std::span<const std::byte> bytes) const;

 private:
  std::filesystem::path pathOf(const std::string& key) const;
  void shrinkTo(uint64_t bytes) const;

  std::filesystem::path folder_;
  uint64_t capacity_;
};

}  // namespace reprise::cpu
