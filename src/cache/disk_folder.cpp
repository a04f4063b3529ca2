#include "cache/disk_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <ctime>
#include <thread>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "base/files.h"
#include "base/numbers.h"
#include "base/unaligned.h"

namespace reprise {
namespace {

constexpr std::array<std::string_view, 3> kSuffixes = {".state", ".pin", ".part"};  // by Kind
constexpr size_t kMaxPinBytes = size_t{256} << 20;
constexpr int kLockWaitMilliseconds = 5000;

// What a file takes of the disk, which hands out whole blocks.
uint64_t footprint(uint64_t fileBytes) { return roundUp<uint64_t>(fileBytes, 4096); }

// Without O_NONBLOCK, opening a pipe under one of our names would hang.
int openFile(const char* path, int flags) { return open(path, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600); }

// The file system's own clock ticks too slowly to order the entries of one prompt.
std::array<timespec, 2> now() {
  timespec time{};
  clock_gettime(CLOCK_REALTIME, &time);
  return {time, time};
}

std::optional<size_t> bodySize(const char* path) {
  struct stat status {};
  if (lstat(path, &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  const auto size = static_cast<size_t>(status.st_size);
  return size >= kDiskHeaderBytes ? std::optional(size - kDiskHeaderBytes) : std::nullopt;
}

}  // namespace

DiskFolder::DiskFolder(const std::filesystem::path& parent, uint64_t maxBytes)
    : parent_(parent.has_filename() ? parent : parent.parent_path()),
      path_(parent / "reprise-context"),
      totalPath_(path_ / "total"),
      maxBytes_(maxBytes) {
  if (path_.native().size() + 2 * kBlockHashDigits > PATH_MAX) failOnFile("use", parent, ENAMETOOLONG);
}

DiskFolder::Path DiskFolder::pathOf(Kind kind, const BlockHash& key) const {
  Path path;
  *fmt::format_to(path.data(), "{}/{}{}", path_.native(), std::string_view(hexDigits(key).data(), kBlockHashDigits),
                  kSuffixes[static_cast<size_t>(kind)]) = '\0';
  return path;
}

int DiskFolder::makeFolders() const {
  std::error_code reportedBelow;
  std::filesystem::create_directories(parent_.parent_path(), reportedBelow);
  if (!parent_.empty() && mkdir(parent_.c_str(), 0700) != 0 && errno != EEXIST) return errno;
  return mkdir(path_.c_str(), 0700) != 0 && errno != EEXIST ? errno : 0;
}

void DiskFolder::create() const {
  if (const int error = makeFolders()) failOnFile("keep the cache in", parent_, error);
  const Descriptor folder(openFile(path_.c_str(), O_RDONLY | O_DIRECTORY));
  struct stat status {};
  if (!folder || fstat(folder.get(), &status) != 0) failOnFile("keep the cache in", path_, errno);
  if (status.st_uid != geteuid()) {
    fail(ErrorKind::kIo, "{} belongs to another user, who could read and forge its entries. Use another folder.",
         path_.string());
  }
  // A file system without permissions refuses, and is the user's choice.
  if ((status.st_mode & 0077) != 0) fchmod(folder.get(), 0700);
}

std::optional<size_t> DiskFolder::sizeOf(const BlockHash& key) const {
  return bodySize(pathOf(Kind::kEntry, key).data());
}

bool DiskFolder::read(const BlockHash& key, std::span<std::byte> bytes) const {
  const Descriptor file(openFile(pathOf(Kind::kEntry, key).data(), O_RDONLY));
  if (!file || !readDiskEntry(file, key, bytes)) return false;
  futimens(file.get(), now().data());
  return true;
}

void DiskFolder::touch(const BlockHash& key) const {
  utimensat(AT_FDCWD, pathOf(Kind::kEntry, key).data(), now().data(), AT_SYMLINK_NOFOLLOW);
}

bool DiskFolder::remove(Kind kind, const BlockHash& key) const {
  return unlink(pathOf(kind, key).data()) == 0 || errno == ENOENT;
}

bool DiskFolder::lock(Descriptor& folder) {
  const auto openFolder = [&] { folder.reset(openFile(path_.c_str(), O_RDONLY | O_DIRECTORY)); };
  openFolder();
  // Deleting the folder is a fair way to empty the cache.
  if (!folder && errno == ENOENT && makeFolders() == 0) openFolder();
  if (!folder) return false;
  // A suspended process may hold the lock for ever. One wait is enough to learn that.
  for (int waited = 0; flock(folder.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; ++waited) {
    if (lockIsStuck_ || waited == kLockWaitMilliseconds) {
      lockIsStuck_ = true;
      return false;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  lockIsStuck_ = false;
  return true;
}

// The total spares each write a scan. It is raised before a file grows and lowered only by a scan, so it errs upwards.
std::optional<uint64_t> DiskFolder::readTotal() const {
  const Descriptor file(openFile(totalPath_.c_str(), O_RDONLY));
  uint64_t bytes = 0;
  if (!file || !readDiskEntry(file, {}, std::as_writable_bytes(std::span(&bytes, 1)))) return std::nullopt;
  return bytes;
}

void DiskFolder::writeTotal(uint64_t bytes) const {
  const Descriptor file(openFile(totalPath_.c_str(), O_WRONLY | O_CREAT));
  const bool written = file && writeDiskEntry(file, {}, std::as_bytes(std::span(&bytes, 1))) &&
                       ftruncate(file.get(), kDiskHeaderBytes + sizeof bytes) == 0;
  if (!written) unlink(totalPath_.c_str());
}

int DiskFolder::startPart(const Path& path, size_t fileBytes, Descriptor& part) {
  const uint64_t needed = footprint(fileBytes);
  if (needed > maxBytes_) return EDQUOT;
  Descriptor folder;
  if (!lock(folder)) return errno;
  std::optional<uint64_t> total = readTotal();
  if (!total || *total + needed > maxBytes_) total = sweep(needed);
  const bool fits = *total + needed <= maxBytes_;
  writeTotal(fits ? *total + needed : *total);
  if (!fits) return EDQUOT;

  part.reset(openFile(path.data(), O_WRONLY | O_CREAT | O_EXCL));
  if (!part) return errno;
  // A scan tells by the lock that the writer lives, and by the size what it will take.
  flock(part.get(), LOCK_EX | LOCK_NB);
  return ftruncate(part.get(), static_cast<off_t>(fileBytes)) == 0 ? 0 : errno;
}

int DiskFolder::write(Kind kind, const BlockHash& key, std::span<const std::byte> bytes) {
  const timespec time = now()[0];
  const Path partPath = pathOf(Kind::kPart, derivedHash(key, static_cast<uint64_t>(getpid()) << 32 | time.tv_nsec));
  Descriptor part;
  int error = startPart(partPath, kDiskHeaderBytes + bytes.size(), part);
  if (error == 0) {
    Descriptor folder;
    if (writeDiskEntry(part, key, bytes) && lock(folder)) {
      futimens(part.get(), now().data());
      if (rename(partPath.data(), pathOf(kind, key).data()) == 0) return 0;
    }
    error = errno != 0 ? errno : EIO;
  }
  if (part) unlink(partPath.data());
  return error;
}

// A pin's bytes are its label's length, the label, and the keys.
int DiskFolder::pin(const BlockHash& name, std::string_view label, std::span<const BlockHash> keys) {
  const uint64_t length = label.size();
  std::string bytes(reinterpret_cast<const char*>(&length), sizeof length);
  bytes.append(label).append(reinterpret_cast<const char*>(keys.data()), keys.size_bytes());
  return bytes.size() > kMaxPinBytes ? EFBIG : write(Kind::kPin, name, std::as_bytes(std::span(bytes)));
}

std::vector<BlockHash> DiskFolder::pinnedWith(const BlockHash& name, std::span<const BlockHash> keys) const {
  std::unordered_set<BlockHash> pinned(keys.begin(), keys.end());
  for (const File& file : scan()) {
    if (file.kind != Kind::kPin || file.key == name) continue;
    if (const std::optional<Pin> pin = readPin(file.key)) pinned.insert(pin->keys.begin(), pin->keys.end());
  }
  return {pinned.begin(), pinned.end()};
}

uint64_t DiskFolder::entryFootprint(size_t size) { return footprint(kDiskHeaderBytes + size); }

std::optional<DiskFolder::Pin> DiskFolder::readPin(const BlockHash& name) const {
  const Path path = pathOf(Kind::kPin, name);
  const size_t size = bodySize(path.data()).value_or(0);
  if (size < sizeof(uint64_t) || size > kMaxPinBytes) return std::nullopt;
  std::string bytes(size, '\0');
  const Descriptor file(openFile(path.data(), O_RDONLY));
  if (!file || !readDiskEntry(file, name, std::as_writable_bytes(std::span(bytes)))) return std::nullopt;
  const auto length = loadUnaligned<uint64_t>(bytes.data());
  if (length > size - sizeof length) return std::nullopt;

  Pin pin{.label = bytes.substr(sizeof length, length)};
  for (size_t at = sizeof length + length; at + sizeof(BlockHash) <= size; at += sizeof(BlockHash)) {
    pin.keys.push_back({loadUnaligned<decltype(BlockHash::words)>(&bytes[at])});
  }
  return pin;
}

std::vector<DiskFolder::File> DiskFolder::scan() const {
  std::vector<File> files;
  std::error_code error;
  for (std::filesystem::directory_iterator next(path_, error), end; !error && next != end; next.increment(error)) {
    const std::filesystem::path& path = next->path();
    const std::optional<BlockHash> key = blockHashFromHex(path.stem().native());
    const auto suffix = std::ranges::find(kSuffixes, path.extension().native());
    struct stat status {};
    if (!key || suffix == kSuffixes.end() || lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    files.push_back({static_cast<Kind>(suffix - kSuffixes.begin()),
                     *key,
                     footprint(status.st_size),
                     {status.st_mtim.tv_sec, status.st_mtim.tv_nsec}});
  }
  std::ranges::sort(files, {}, &File::used);
  return files;
}

bool DiskFolder::isAbandoned(const File& part) const {
  const Descriptor file(openFile(pathOf(Kind::kPart, part.key).data(), O_RDONLY));
  return !file || flock(file.get(), LOCK_SH | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

uint64_t DiskFolder::sweep(uint64_t needed) const {
  uint64_t total = 0;
  std::vector<File> removable;
  std::unordered_set<BlockHash> pinned;
  for (const File& file : scan()) {
    if (file.kind == Kind::kPart && isAbandoned(file) && remove(file.kind, file.key)) continue;
    total += file.bytes;
    const std::optional<Pin> pin = file.kind == Kind::kPin ? readPin(file.key) : std::nullopt;
    if (pin) pinned.insert(pin->keys.begin(), pin->keys.end());
    if (!pin && file.kind != Kind::kPart) removable.push_back(file);
  }
  if (total + needed <= maxBytes_) return total;

  // Freeing a tenth at once spreads the cost of the scan over many writes.
  for (const File& file : removable) {
    if (total + needed <= maxBytes_ - maxBytes_ / 10) break;
    if (!pinned.contains(file.key) && remove(file.kind, file.key)) total -= file.bytes;
  }
  return total;
}

void DiskFolder::tidy() {
  Descriptor folder;
  if (lock(folder)) writeTotal(sweep(0));
}

DiskUsage DiskFolder::list() const {
  if (const Descriptor folder(openFile(path_.c_str(), O_RDONLY | O_DIRECTORY)); !folder && errno != ENOENT) {
    failOnFile("read the cache in", parent_, errno);
  }
  DiskUsage usage;
  const std::vector<File> files = scan();
  std::unordered_map<BlockHash, uint64_t> entries;
  for (const File& file : files) {
    usage.bytes += file.bytes;
    if (file.kind == Kind::kEntry) entries[file.key] = file.bytes;
  }
  usage.entries = entries.size();
  for (const File& file : files) {
    const std::optional<Pin> pin = file.kind == Kind::kPin ? readPin(file.key) : std::nullopt;
    if (!pin) continue;
    DiskUsage::Pin& listed = usage.pins.emplace_back(DiskUsage::Pin{file.key, pin->label});
    for (const BlockHash& key : pin->keys) {
      if (!entries.contains(key)) continue;
      ++listed.entries;
      listed.bytes += entries[key];
    }
  }
  return usage;
}

DiskUsage DiskFolder::clear() {
  DiskUsage usage = list();
  if (!std::filesystem::exists(path_)) return usage;
  Descriptor folder;
  // Without the lock, the worst is that a writer's total stays too high until its next scan.
  lock(folder);
  for (const File& file : scan()) {
    if (!remove(file.kind, file.key)) failOnFile("remove", pathOf(file.kind, file.key).data(), errno);
  }
  unlink(totalPath_.c_str());
  return usage;
}

}  // namespace reprise
