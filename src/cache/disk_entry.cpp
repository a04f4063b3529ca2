#include "cache/disk_entry.h"

#define XXH_INLINE_ALL
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace reprise {
namespace {

struct Header {
  std::array<char, 8> magic = {'R', 'E', 'P', 'R', 'I', 'S', 'E', 'C'};
  uint64_t version = 1;
  BlockHash key;
  uint64_t size = 0;
  uint64_t checksum = 0;

  bool operator==(const Header&) const = default;
};
static_assert(sizeof(Header) == kDiskHeaderBytes);

// A piece is summed while the copy still has it in the processor's cache. Its size is part of the format.
constexpr size_t kPieceBytes = size_t{256} << 10;

// Moves the bytes, and completes the header that they should have.
template <class Byte, class Transfer>
bool transferBody(const Descriptor& file, std::span<Byte> bytes, Header& header, Transfer transfer) {
  for (size_t done = 0; done < bytes.size(); done += kPieceBytes) {
    const std::span<Byte> piece = bytes.subspan(done, std::min(kPieceBytes, bytes.size() - done));
    if (!transfer(file.get(), piece, sizeof header + done)) return false;
    header.checksum = XXH3_64bits_withSeed(piece.data(), piece.size(), header.checksum);
  }
  return true;
}

}  // namespace

bool writeDiskEntry(const Descriptor& file, const BlockHash& key, std::span<const std::byte> bytes) {
  Header header{.key = key, .size = bytes.size()};
  return transferBody(file, bytes, header, writeAllAt) &&
         writeAllAt(file.get(), std::as_bytes(std::span(&header, 1)), 0);
}

bool readDiskEntry(const Descriptor& file, const BlockHash& key, std::span<std::byte> bytes) {
  struct stat status {};
  if (fstat(file.get(), &status) != 0 || static_cast<size_t>(status.st_size) != sizeof(Header) + bytes.size()) {
    return false;
  }
  Header stored;
  Header expected{.key = key, .size = bytes.size()};
  return readAllAt(file.get(), std::as_writable_bytes(std::span(&stored, 1)), 0) &&
         transferBody(file, bytes, expected, readAllAt) && stored == expected;
}

}  // namespace reprise
