#pragma once

#include <cstdint>

namespace reprise::testing {

// Counts the heap allocations that other threads make while it lives: malloc and its kin, and so `new` too.
class AllocationCounter {
 public:
  AllocationCounter();
  ~AllocationCounter();
  AllocationCounter(const AllocationCounter&) = delete;
  AllocationCounter& operator=(const AllocationCounter&) = delete;

  int64_t count() const;

 private:
  int64_t start_;
};

// All that the calling thread has made so far.
int64_t allocationsOfThisThread();

}  // namespace reprise::testing
