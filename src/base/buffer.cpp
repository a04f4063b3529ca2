#include "base/buffer.h"

#include <sys/mman.h>

#include <cstdint>

#include "base/error.h"
#include "base/numbers.h"
#include "base/system.h"

namespace reprise {

Buffer::Buffer(size_t bytes, Pages pages) : size_(bytes) {
  if (bytes == 0) return;
  const size_t length = roundUp(bytes, systemPageBytes());
  const size_t slack = pages == Pages::kHuge ? kHugePageBytes : 0;
  void* start =
      mmap(nullptr, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    fail(ErrorKind::kCapacity, "cannot reserve {} of memory. Lower --memory or --context.", formatBytes(bytes));
  }
  data_ = static_cast<std::byte*>(start);
  if (pages == Pages::kHuge) {
    const auto address = reinterpret_cast<uintptr_t>(start);
    const size_t head = roundUp(address, kHugePageBytes) - address;
    if (head > 0) munmap(data_, head);
    data_ += head;
    munmap(data_ + length, slack - head);
  }
  madvise(data_, length, pages == Pages::kHuge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

Buffer::~Buffer() {
  if (data_ != nullptr) munmap(data_, size_);
}

void faultIn(std::span<std::byte> bytes) {
  // One instruction that writes. A read first would map the shared page of zeros, and forfeit a huge page.
  const auto touch = [](volatile std::byte& byte) {
    __atomic_fetch_or(reinterpret_cast<volatile unsigned char*>(&byte), 0, __ATOMIC_RELAXED);
  };
  const size_t page = systemPageBytes();
  for (size_t offset = 0; offset < bytes.size(); offset += page) touch(bytes[offset]);
  if (!bytes.empty()) touch(bytes.back());
}

}  // namespace reprise
