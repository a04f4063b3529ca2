#pragma once

#include <unistd.h>

#include <cstddef>
#include <span>

#include "cache/block_hash.h"

// The format of one file of the disk store: a header with a version, the key, the size and a checksum, then the bytes.
// Nothing here allocates.
namespace reprise {

inline constexpr size_t kDiskHeaderBytes = 64;

// An open file, or -1.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  ~Descriptor() { reset(-1); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }
  void reset(int number) {
    if (number_ >= 0) close(number_);
    number_ = number;
  }

 private:
  int number_;
};

// On failure, errno says why.
bool writeDiskEntry(const Descriptor& file, const BlockHash& key, std::span<const std::byte> bytes);

// True if the file is intact, of this version, and holds just `bytes.size()` bytes under `key`.
bool readDiskEntry(const Descriptor& file, const BlockHash& key, std::span<std::byte> bytes);

}  // namespace reprise
