#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "base/descriptor.h"

namespace reprise {

// An advisory lock that threads and processes take by opening the same path. It ends with the object or its process.
class FileLock {
 public:
  explicit FileLock(std::filesystem::path path) : path_(std::move(path)) {}

  // False while another holds it. A file system that has no locks grants every one.
  bool tryLock();

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

// A file that grows at its end, and keeps what it has if the process dies.
class GrowingFile {
 public:
  explicit GrowingFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const;
  void append(std::string_view bytes);
  void clear();

  // Flushes it to the disk and gives it its final name.
  void commitAs(const std::filesystem::path& target);

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

}  // namespace reprise
