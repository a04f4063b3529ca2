#include "base/core_turn.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "base/system.h"

namespace reprise {
namespace {

// Long beside the cost of waking a team and refilling its caches, and short beside a spoken syllable.
constexpr double kSliceSeconds = 0.02;

// The atomics change under the mutex, and are read without it.
struct Queue {
  const int cores = usableCores();
  std::mutex mutex;
  std::condition_variable changed;
  uint64_t nextTicket = 0;
  uint64_t served = 0;
  std::atomic<int> free = cores;
  std::atomic<int> waiting = 0;
};

Queue& queue() {
  static Queue shared;
  return shared;
}

}  // namespace

CoreTurn::CoreTurn(int threads) : cores_(std::min(threads, allCores())) {
  Queue& shared = queue();
  std::unique_lock lock(shared.mutex);
  const uint64_t ticket = shared.nextTicket++;
  ++shared.waiting;
  shared.changed.wait(lock, [&] { return shared.served == ticket && shared.free >= cores_; });
  ++shared.served;
  shared.free -= cores_;
  if (--shared.waiting > 0 && shared.free > 0) shared.changed.notify_all();
  held_ = {};
}

CoreTurn::~CoreTurn() {
  Queue& shared = queue();
  const std::scoped_lock lock(shared.mutex);
  shared.free += cores_;
  shared.changed.notify_all();
}

bool CoreTurn::overdue() const { return waiting() > 0 && held_.seconds() > kSliceSeconds; }

int CoreTurn::allCores() { return queue().cores; }

int CoreTurn::freeCores() { return queue().free.load(std::memory_order_relaxed); }

int CoreTurn::waiting() { return queue().waiting.load(std::memory_order_relaxed); }

}  // namespace reprise
