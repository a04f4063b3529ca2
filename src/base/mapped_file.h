#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace reprise {

// A whole file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(std::filesystem::path path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::span<const std::byte> bytes() const { return bytes_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()}; }

  // Changes whenever the file is replaced or written.
  const std::string& identity() const { return identity_; }

  // Takes the file out of the process's resident memory. It stays readable, and is paged in again on use.
  void release() const;

  // Pages the whole file in now, in huge pages where the file system has them.
  void preload() const;

 private:
  std::filesystem::path path_;
  std::span<const std::byte> bytes_;
  std::string identity_;
};

}  // namespace reprise
