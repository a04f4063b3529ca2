#include "base/shared_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "base/files.h"

namespace reprise {
namespace {

int openToWrite(const std::filesystem::path& path) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor < 0) failOnFile("write", path, errno);
  return descriptor;
}

bool isStillAt(int descriptor, const std::filesystem::path& path) {
  struct stat opened {};
  struct stat named {};
  return fstat(descriptor, &opened) == 0 && stat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
}

}  // namespace

bool FileLock::tryLock() {
  file_.reset(openToWrite(path_));
  const bool busy = flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && (errno == EWOULDBLOCK || errno == EINTR);
  // Some holders delete the file as they let go, and a lock on a deleted file excludes nobody.
  if (busy || !isStillAt(file_.get(), path_)) file_.reset();
  return static_cast<bool>(file_);
}

GrowingFile::GrowingFile(std::filesystem::path path) : path_(std::move(path)), file_(openToWrite(path_)) {}

uint64_t GrowingFile::size() const {
  struct stat status {};
  if (fstat(file_.get(), &status) != 0) failOnFile("read", path_, errno);
  return static_cast<uint64_t>(status.st_size);
}

void GrowingFile::append(std::string_view bytes) {
  if (!writeAll(file_.get(), bytesOfText(bytes))) failOnFile("write", path_, errno);
}

void GrowingFile::clear() {
  if (ftruncate(file_.get(), 0) != 0) failOnFile("write", path_, errno);
}

void GrowingFile::commitAs(const std::filesystem::path& target) {
  if (fsync(file_.get()) != 0 || rename(path_.c_str(), target.c_str()) != 0) failOnFile("write", target, errno);
}

}  // namespace reprise
