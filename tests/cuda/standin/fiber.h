#pragma once

#include <cstddef>

#include "base/buffer.h"

namespace reprise::cuda::standin {

// A stack and a place in it. swapcontext would make a system call at each of the millions of switches.
class Fiber {
 public:
  // Stands for the thread that first switches away from it.
  Fiber() = default;
  // `body` must never return.
  explicit Fiber(void (*body)());

  // Called on the running fiber.
  void switchTo(Fiber& next);

 private:
  static void start();
  void arrive();

  void* top_ = nullptr;
  Buffer stack_;
  void (*body_)() = nullptr;
  // For AddressSanitizer.
  [[maybe_unused]] const void* bottom_ = nullptr;
  [[maybe_unused]] size_t size_ = 0;
  [[maybe_unused]] void* fakeStack_ = nullptr;
};

}  // namespace reprise::cuda::standin
