#include "base/thread_pool.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <system_error>

#include "base/core_turn.h"
#include "base/error.h"
#include "base/stopwatch.h"

namespace reprise {
namespace {

// Long enough to span the sampling between two steps, since a wake-up costs tens of microseconds.
constexpr double kSpinSeconds = 500e-6;
constexpr int kPausesPerYield = 256;

void pauseCore() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Yields now and then: on a busy machine, the thread that we wait for may need this very core. Gives up once fewer than
// `spareCores` are free of turns.
bool spinUntilChanged(const std::atomic<uint32_t>& word, uint32_t old, int spareCores) {
  const Stopwatch waited;
  do {
    for (int i = 0; i < kPausesPerYield; ++i) {
      if (word.load(std::memory_order_acquire) != old) return true;
      pauseCore();
    }
    std::this_thread::yield();
  } while (waited.seconds() < kSpinSeconds && CoreTurn::freeCores() >= spareCores);
  return false;
}

// Not std::atomic::wait, which can miss a wake-up in the libstdc++ of GCC 11.
void futex(std::atomic<uint32_t>& word, int operation, uint32_t value) {
  syscall(SYS_futex, &word, operation, value, nullptr, nullptr, 0);
}

}  // namespace

ThreadPool::ThreadPool(int threads) : size_(threads), spin_(threads <= CoreTurn::allCores()) {
  workers_.reserve(threads);
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    // Arrive on behalf of the threads that never started.
    arrived_ += threads - 1 - static_cast<int>(workers_.size());
    stop();
    fail(ErrorKind::kCapacity, "cannot start {} threads: {}. Lower --threads.", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  call_ = nullptr;
  barrier();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::serve(int thread) {
  for (meet(true); call_ != nullptr; meet(true)) {
    call_(work_, thread);
    barrier();
  }
}

void ThreadPool::meet(bool idle) {
  const uint32_t generation = generation_.load(std::memory_order_acquire);
  if (arrived_.fetch_add(1, std::memory_order_acq_rel) + 1 == size_) {
    arrived_.store(0, std::memory_order_relaxed);
    nextTask_.store(0, std::memory_order_relaxed);
    ++generation_;
    if (sleepers_ > 0) futex(generation_, FUTEX_WAKE_PRIVATE, INT_MAX);
    return;
  }
  // An idle team does not spin on cores that another has been given.
  if (spin_ && spinUntilChanged(generation_, generation, idle ? size_ : 0)) return;
  ++sleepers_;
  while (generation_ == generation) futex(generation_, FUTEX_WAIT_PRIVATE, generation);
  --sleepers_;
}

}  // namespace reprise
