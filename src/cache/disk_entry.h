#pragma once

#include <cstddef>
#include <span>

#include "base/descriptor.h"
#include "cache/block_hash.h"

// The format of one file of the disk store: a header with a version, the key, the size and a checksum, then the bytes.
// Nothing here allocates.
namespace reprise {

inline constexpr size_t kDiskHeaderBytes = 64;

// On failure, errno says why.
bool writeDiskEntry(const Descriptor& file, const BlockHash& key, std::span<const std::byte> bytes);

// True if the file is intact, of this version, and holds just `bytes.size()` bytes under `key`.
bool readDiskEntry(const Descriptor& file, const BlockHash& key, std::span<std::byte> bytes);

}  // namespace reprise
