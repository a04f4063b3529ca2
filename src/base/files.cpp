#include "base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/error.h"
#include "base/numbers.h"

namespace reprise {

void failOnFile(std::string_view verb, const std::filesystem::path& path, int error) {
  const bool missing = error == ENOENT || error == ENOTDIR;
  const char* fix = "";
  if (missing || error == EISDIR) fix = " Check the path.";
  if (error == EACCES || error == EPERM || error == EROFS) fix = " Check its permissions, or use another folder.";
  if (error == ENOSPC || error == EDQUOT || error == EFBIG) fix = " Free some disk space and try again.";
  fail(missing ? ErrorKind::kNotFound : ErrorKind::kIo, "cannot {} {}: {}.{}", verb, path.string(),
       std::generic_category().message(error), fix);
}

bool isPresent(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

std::string readFile(const std::filesystem::path& path, size_t maxBytes) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file) failOnFile("read", path, errno);
  const auto refuse = [&] {
    fail(ErrorKind::kCapacity, "{} is larger than the limit of {}. Check that it is the right file, or split it.",
         path.string(), formatBytes(maxBytes));
  };
  std::string content;
  std::error_code notRegular;
  if (const uintmax_t size = std::filesystem::file_size(path, notRegular); !notRegular) {
    if (size > maxBytes) refuse();
    content.reserve(size);
  }
  std::array<char, 1 << 16> piece{};
  while (const size_t count = std::fread(piece.data(), 1, piece.size(), file.get())) {
    if (content.size() + count > maxBytes) refuse();
    content.append(piece.data(), count);
  }
  if (std::ferror(file.get()) != 0) failOnFile("read", path, errno);
  return content;
}

void writeFile(const std::filesystem::path& path, std::string_view content) {
  AtomicFile file(path);
  file.write(content);
  file.commit();
}

AtomicFile::AtomicFile(std::filesystem::path path) : path_(std::move(path)), temporary_(path_) {
  static std::atomic<int> counter = 0;
  temporary_ += fmt::format(".{}-{}.tmp", getpid(), counter++);
  file_.reset(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0666));
  if (!file_) failOnFile("write", path_, errno);
  // A private file stays private when it is replaced.
  if (struct stat old{}; stat(path_.c_str(), &old) == 0) fchmod(file_.get(), old.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (file_) unlink(temporary_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  if (!writeAll(file_.get(), bytes)) failOnFile("write", path_, errno);
}

void AtomicFile::commit() {
  if (fsync(file_.get()) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0) failOnFile("write", path_, errno);
  file_.reset();
}

}  // namespace reprise
