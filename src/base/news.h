#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>

namespace reprise {

// Wakes a thread that must also look for signals, which tell nobody.
class News {
 public:
  void tell() {
    const std::lock_guard lock(mutex_);
    fresh_ = true;
    told_.notify_all();
  }

  // Whether there is any since the last call.
  bool await(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    told_.wait_for(lock, patience, [&] { return fresh_; });
    return std::exchange(fresh_, false);
  }

 private:
  std::mutex mutex_;
  std::condition_variable told_;
  bool fresh_ = false;
};

}  // namespace reprise
