#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace reprise {

// A fixed team of threads that run one function together. Waiting threads spin briefly and then sleep, so a barrier
// inside a step is cheap and an idle process uses no CPU. Nothing here allocates after construction.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int size() const { return size_; }

  // Calls work(thread) on every thread, with the caller as thread 0, and waits for all. `work` must not throw.
  template <class Work>
  void run(const Work& work) {
    work_ = &work;
    call_ = [](const void* erased, int thread) { (*static_cast<const Work*>(erased))(thread); };
    barrier();
    work(0);
    barrier();
  }

  // Inside `run`: returns once every thread has called it.
  void barrier() { meet(false); }

  // Inside `run`: hands out 0, 1, 2, ... across the threads, starting again after each barrier.
  int nextTask() { return nextTask_.fetch_add(1, std::memory_order_relaxed); }

 private:
  void meet(bool idle);
  void serve(int thread);
  void stop();

  int size_;
  bool spin_;
  const void* work_ = nullptr;
  void (*call_)(const void*, int) = nullptr;
  std::vector<std::thread> workers_;
  alignas(64) std::atomic<int> arrived_ = 0;
  alignas(64) std::atomic<uint32_t> generation_ = 0;
  std::atomic<int> sleepers_ = 0;
  alignas(64) std::atomic<int> nextTask_ = 0;
};

}  // namespace reprise
