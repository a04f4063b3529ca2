#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/files.h"

namespace reprise {
namespace {

int advise(std::span<const std::byte> bytes, int advice) {
  return madvise(const_cast<std::byte*>(bytes.data()), bytes.size(), advice);
}

}  // namespace

MappedFile::MappedFile(std::filesystem::path path) : path_(std::move(path)) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file) failOnFile("read", path_, errno);
  struct stat status {};
  if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
    fail(ErrorKind::kInvalidInput, "{} is not a regular file. Give the path of one.", path_.string());
  }
  const auto size = static_cast<size_t>(status.st_size);
  void* start = size == 0 ? nullptr : mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) failOnFile("map", path_, errno);
  bytes_ = {static_cast<const std::byte*>(start), size};
  identity_ = fmt::format("{}:{}:{}.{}:{}.{}", status.st_ino, size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                          status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::release() const { advise(bytes_, MADV_DONTNEED); }

void MappedFile::preload() const {
  advise(bytes_, MADV_HUGEPAGE);
  if (advise(bytes_, MADV_POPULATE_READ) != 0) advise(bytes_, MADV_WILLNEED);  // Linux before 5.14
}

}  // namespace reprise
