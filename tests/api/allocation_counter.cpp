#include "api/allocation_counter.h"

#include <atomic>
#include <cerrno>
#include <cstddef>

namespace {

std::atomic<int64_t> allocations = 0;
thread_local bool exempt = false;
thread_local int64_t own = 0;

void countOne() {
  ++own;
  if (!exempt) allocations.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-redundant-declaration): these names are the C library's.
extern "C" {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)

// A sanitizer owns malloc, and calls this from it.
void __sanitizer_malloc_hook(const volatile void* /*pointer*/, size_t /*size*/) { countOne(); }

#else

void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* pointer, size_t size);
void* __libc_memalign(size_t alignment, size_t size);

void* malloc(size_t size) noexcept { return countOne(), __libc_malloc(size); }
void* calloc(size_t count, size_t size) noexcept { return countOne(), __libc_calloc(count, size); }
void* realloc(void* pointer, size_t size) noexcept { return countOne(), __libc_realloc(pointer, size); }
void* memalign(size_t alignment, size_t size) noexcept { return countOne(), __libc_memalign(alignment, size); }
void* aligned_alloc(size_t alignment, size_t size) noexcept { return memalign(alignment, size); }
int posix_memalign(void** pointer, size_t alignment, size_t size) noexcept {
  *pointer = memalign(alignment, size);
  return *pointer == nullptr ? ENOMEM : 0;
}

#endif
}
// NOLINTEND(readability-identifier-naming, readability-redundant-declaration)

namespace reprise::testing {

AllocationCounter::AllocationCounter() : start_(allocations) { exempt = true; }

AllocationCounter::~AllocationCounter() { exempt = false; }

int64_t AllocationCounter::count() const { return allocations - start_; }

int64_t allocationsOfThisThread() { return own; }

}  // namespace reprise::testing
