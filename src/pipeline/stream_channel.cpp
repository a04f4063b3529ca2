#include <condition_variable>
#include <mutex>
#include <utility>

#include "pipeline/channel_end.h"
#include "pipeline/row_queue.h"
#include "reprise/pipeline.h"

namespace reprise::pipeline {

struct StreamChannel::State {
  State(size_t capacityBytes, bool isBounded) : queue(capacityBytes), bounded(isBounded) {}

  int64_t push(const PortValue& rows) {
    const PortValue part = bounded ? queue.fitting(rows) : rows;
    queue.push(part);
    return part.rows();
  }

  // The watcher takes the executor's lock, which comes before this one.
  void tellWatcher(std::unique_lock<std::mutex>& lock) {
    const std::shared_ptr<const std::function<void()>> held = watcher;
    lock.unlock();
    if (held) (*held)();
  }

  Chunk read(std::unique_lock<std::mutex>& lock) {
    const PortValue rows = queue.view();
    const std::span<const std::byte> bytes = rows.as<std::byte>();
    Chunk chunk{.bytes = {bytes.begin(), bytes.end()}, .layout = rows};
    chunk.layout.data = nullptr;
    chunk.layout.complete = closed;
    if (bytes.empty()) return chunk;
    queue.drop(rows.rows());
    changed.notify_all();
    if (std::exchange(refusedRows, false)) tellWatcher(lock);
    return chunk;
  }

  bool readable() const { return closed || !queue.empty(); }

  std::mutex mutex;
  std::condition_variable changed;
  RowQueue queue;
  const bool bounded;
  bool closed = false;
  bool refusedRows = false;  // so the executor waits for room
  std::shared_ptr<const std::function<void()>> watcher;
};

PortValue Chunk::value() const {
  PortValue value = layout;
  value.data = bytes.data();
  return value;
}

StreamChannel::StreamChannel() : state_(std::make_unique<State>(0, false)) {}

StreamChannel::StreamChannel(size_t capacityBytes) : state_(std::make_unique<State>(capacityBytes, true)) {}

StreamChannel::~StreamChannel() = default;

bool StreamChannel::write(const PortValue& rows) {
  for (PortValue rest = rows;;) {
    std::unique_lock lock(state_->mutex);
    if (state_->closed || rest.bytes() == 0) return !state_->closed;
    const int64_t taken = state_->push(rest);
    if (taken == 0) {
      state_->changed.wait(lock);
      continue;
    }
    state_->changed.notify_all();
    state_->tellWatcher(lock);
    if (taken == rest.rows()) return true;
    rest = rest.slice(taken, rest.rows() - taken);
  }
}

void StreamChannel::close() {
  std::unique_lock lock(state_->mutex);
  state_->closed = true;
  state_->changed.notify_all();
  state_->tellWatcher(lock);
}

Chunk StreamChannel::read() {
  std::unique_lock lock(state_->mutex);
  state_->changed.wait(lock, [&] { return state_->readable(); });
  return state_->read(lock);
}

Chunk StreamChannel::read(std::chrono::milliseconds timeout) {
  // A longer wait would overflow the clock.
  if (timeout > std::chrono::years(100)) return read();
  std::unique_lock lock(state_->mutex);
  if (timeout.count() > 0) state_->changed.wait_for(lock, timeout, [&] { return state_->readable(); });
  return state_->read(lock);
}

void ChannelEnd::watch(std::function<void()> changed) const {
  const std::lock_guard lock(state_->mutex);
  state_->watcher = std::make_shared<const std::function<void()>>(std::move(changed));
}

bool ChannelEnd::close() const {
  const std::lock_guard lock(state_->mutex);
  state_->watcher = nullptr;
  state_->changed.notify_all();
  return !std::exchange(state_->closed, true);
}

bool ChannelEnd::closed() const {
  const std::lock_guard lock(state_->mutex);
  return state_->closed;
}

int64_t ChannelEnd::offer(const PortValue& rows) const {
  std::unique_lock lock(state_->mutex);
  if (state_->closed) return rows.rows();
  const int64_t taken = state_->push(rows);
  state_->refusedRows = taken < rows.rows() || state_->refusedRows;
  // With every core busy, the reader takes this thread's core, and would at once have to give it back for the lock.
  lock.unlock();
  if (taken > 0) state_->changed.notify_all();
  return taken;
}

bool ChannelEnd::moveTo(RowQueue& queue) const {
  const std::lock_guard lock(state_->mutex);
  if (const PortValue part = queue.fitting(state_->queue.view()); part.rows() > 0) {
    queue.push(part);
    state_->queue.drop(part.rows());
    state_->changed.notify_all();
  }
  return state_->closed && state_->queue.empty();
}

}  // namespace reprise::pipeline
