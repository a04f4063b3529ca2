#include "standin/fiber.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

// Pushes the registers that a call must keep, stores the stack pointer, and pops them from another stack.
extern "C" void repriseSwitchStacks(void** from, void* to);

#if defined(__x86_64__)
// The return address is followed by one word, so that a new fiber's stack is aligned as after a call.
constexpr int kFrameWords = 8;
constexpr int kReturnWord = 6;
asm(R"(
  .pushsection .text
  .type repriseSwitchStacks, @function
repriseSwitchStacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
#elif defined(__aarch64__)
constexpr int kFrameWords = 20;
constexpr int kReturnWord = 11;
asm(R"(
  .pushsection .text
  .balign 4
  .type repriseSwitchStacks, %function
repriseSwitchStacks:
  sub sp, sp, 160
  stp x19, x20, [sp]; stp x21, x22, [sp, 16]; stp x23, x24, [sp, 32]; stp x25, x26, [sp, 48]
  stp x27, x28, [sp, 64]; stp x29, x30, [sp, 80]
  stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x19, x20, [sp]; ldp x21, x22, [sp, 16]; ldp x23, x24, [sp, 32]; ldp x25, x26, [sp, 48]
  ldp x27, x28, [sp, 64]; ldp x29, x30, [sp, 80]
  ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]
  add sp, sp, 160
  ret
  .popsection
)");
#endif

namespace reprise::cuda::standin {
namespace {

constexpr size_t kStackBytes = size_t{256} << 10;

Fiber* leaving = nullptr;
Fiber* arriving = nullptr;

}  // namespace

Fiber::Fiber(void (*body)()) : stack_(kStackBytes), body_(body), bottom_(stack_.data()), size_(kStackBytes) {
  // Stacks that all ended at the same place in a page would fight over a few sets of the cache.
  static size_t made = 0;
  void** frame = reinterpret_cast<void**>(stack_.data() + kStackBytes - made++ * 448 % 4096) - kFrameWords;
  frame[kReturnWord] = reinterpret_cast<void*>(&start);
  top_ = frame;
}

void Fiber::start() {
  Fiber& self = *arriving;
  self.arrive();
  self.body_();
}

void Fiber::arrive() {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(fakeStack_, &leaving->bottom_, &leaving->size_);
#endif
}

void Fiber::switchTo(Fiber& next) {
  leaving = this;
  arriving = &next;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(&fakeStack_, next.bottom_, next.size_);
#endif
  repriseSwitchStacks(&top_, next.top_);
  arrive();
}

}  // namespace reprise::cuda::standin
