#include "base/descriptor.h"

#include <poll.h>

#include <cerrno>

namespace reprise {
namespace {

// `transferFrom(done)` is one system call on what is left.
template <class Transfer>
bool transferAll(size_t size, const Transfer& transferFrom) {
  for (size_t done = 0; done < size;) {
    const ssize_t count = transferFrom(done);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    if (count > 0) done += static_cast<size_t>(count);
  }
  return true;
}

}  // namespace

bool writeAll(int descriptor, std::span<const std::byte> bytes) {
  return transferAll(bytes.size(), [&](size_t done) {
    while (true) {
      const ssize_t count = write(descriptor, &bytes[done], bytes.size() - done);
      if (count >= 0 || errno != EAGAIN) return count;
      // A parent process may have left a standard stream non-blocking.
      pollfd ready = {descriptor, POLLOUT, 0};
      poll(&ready, 1, -1);
    }
  });
}

bool writeAllAt(int descriptor, std::span<const std::byte> bytes, uint64_t offset) {
  return transferAll(bytes.size(), [&](size_t done) {
    return pwrite(descriptor, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
  });
}

bool readAllAt(int descriptor, std::span<std::byte> bytes, uint64_t offset) {
  return transferAll(bytes.size(), [&](size_t done) {
    return pread(descriptor, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
  });
}

}  // namespace reprise
