#pragma once

#include <array>
#include <atomic>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cache/block_hash.h"
#include "cache/disk_entry.h"
#include "cache/disk_store.h"

namespace reprise {

// The files of a DiskStore, which threads and processes may use at once. They lie in a folder of their own, closed to
// other users, since even a name confirms a guess at a prompt. Nothing is synced: after a power cut the checksums tell.
class DiskFolder {
 public:
  enum class Kind { kEntry, kPin, kPart };

  DiskFolder(const std::filesystem::path& parent, uint64_t maxBytes);

  // Throws unless the folder can be made, and is this user's.
  void create() const;

  std::optional<size_t> sizeOf(const BlockHash& key) const;
  bool read(const BlockHash& key, std::span<std::byte> bytes) const;
  void touch(const BlockHash& key) const;
  bool remove(Kind kind, const BlockHash& key) const;

  // Returns 0 or an errno value. It allocates only when it has to make room.
  int write(Kind kind, const BlockHash& key, std::span<const std::byte> bytes);
  int pin(const BlockHash& name, std::string_view label, std::span<const BlockHash> keys);
  // The keys that would be pinned with `keys` under `name`, each once.
  std::vector<BlockHash> pinnedWith(const BlockHash& name, std::span<const BlockHash> keys) const;
  // What an entry of `size` bytes counts against the limit.
  static uint64_t entryFootprint(size_t size);
  uint64_t maxBytes() const { return maxBytes_; }

  // Removes what killed writers left, and what exceeds the limit.
  void tidy();

  DiskUsage list() const;
  DiskUsage clear();

 private:
  using Path = std::array<char, PATH_MAX>;
  struct File {
    Kind kind{};
    BlockHash key;
    uint64_t bytes = 0;
    std::pair<int64_t, int64_t> used;  // seconds and nanoseconds
  };
  struct Pin {
    std::string label;
    std::vector<BlockHash> keys;
  };

  Path pathOf(Kind kind, const BlockHash& key) const;
  int makeFolders() const;
  // The lock guards the total and every change of a name, and ends with `folder`.
  bool lock(Descriptor& folder);
  std::optional<uint64_t> readTotal() const;
  void writeTotal(uint64_t bytes) const;
  int startPart(const Path& path, size_t fileBytes, Descriptor& part);

  std::vector<File> scan() const;
  std::optional<Pin> readPin(const BlockHash& name) const;
  bool isAbandoned(const File& part) const;
  // Makes room for `needed` bytes if it can, and returns the total that is left.
  uint64_t sweep(uint64_t needed) const;

  std::filesystem::path parent_;
  std::filesystem::path path_;
  std::filesystem::path totalPath_;
  uint64_t maxBytes_;
  std::atomic<bool> lockIsStuck_ = false;
};

}  // namespace reprise
