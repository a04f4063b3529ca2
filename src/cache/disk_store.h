#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cache/block_hash.h"

namespace reprise {

struct DiskStoreOptions {
  std::filesystem::path folder;
  uint64_t maxBytes = 0;
  // All the memory that waiting writes take, and so the size of the largest entry. It is taken only as it is used.
  size_t queueBytes = size_t{256} << 20;
};

// Bytes under a key that determines them, in a folder that processes may share. The entries used longest ago make room.
// Only the constructor throws: a kill, a full disk or a damaged entry costs a miss. One thread may use it at a time.
class DiskStore {
 public:
  enum class WhenFull { kSkip, kWait };

  explicit DiskStore(const DiskStoreOptions& options);
  // Finishes the waiting writes.
  ~DiskStore();

  // At most one stat. An entry may still turn out to be damaged, or be gone by the time it is read.
  bool contains(const BlockHash& key) const { return sizeOf(key).has_value(); }
  std::optional<size_t> sizeOf(const BlockHash& key) const;

  // Fills `bytes` from an intact entry of just that size, which counts as a use. Otherwise it returns false, leaves
  // rubbish in `bytes`, and removes the entry, so that `contains` stops promising it.
  bool read(const BlockHash& key, std::span<std::byte> bytes);

  // Has `fill` write the entry straight into the queue, and leaves the rest to the background. It can be read at once.
  // Returns false, without calling `fill`, if the queue has no room. It allocates nothing.
  template <class Fill>
  bool write(const BlockHash& key, size_t size, WhenFull whenFull, Fill fill) {
    std::byte* room = reserve(size, whenFull);
    if (room == nullptr) return false;
    fill(std::span(room, size));
    submit(key);
    return true;
  }

  // Counts as a use, in the background. A prefix is useless without its first pages, so touch those last.
  void touch(const BlockHash& key);

  // Returns when the queue is empty.
  void flush();

  // Keeps every process from removing `keys`, written yet or not, until `unpin` or `clearDiskStore`. It replaces an
  // earlier pin of that name. `label` is what a listing shows. Returns false if the pin could not be stored, or
  // if pinned entries would take over half of the folder, which must keep room for others.
  bool pin(const BlockHash& name, std::string_view label, std::span<const BlockHash> keys);
  void unpin(const BlockHash& name);

 private:
  std::byte* reserve(size_t size, WhenFull whenFull);
  void submit(const BlockHash& key);

  struct State;
  std::unique_ptr<State> state_;
};

struct DiskUsage {
  struct Pin {
    BlockHash name;
    std::string label;
    size_t entries = 0;  // that are on the disk
    uint64_t bytes = 0;
  };

  size_t entries = 0;
  uint64_t bytes = 0;
  std::vector<Pin> pins;
};

// A folder that does not exist is empty.
DiskUsage listDiskStore(const std::filesystem::path& folder);

// Removes the store's own files, of every version, and no others. Returns what was there.
DiskUsage clearDiskStore(const std::filesystem::path& folder);

}  // namespace reprise
