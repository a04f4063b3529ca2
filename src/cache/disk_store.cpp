#include "cache/disk_store.h"

#include <pthread.h>

#include <algorithm>
#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <future>
#include <mutex>
#include <system_error>
#include <thread>
#include <unordered_set>

#include "base/buffer.h"
#include "base/log.h"
#include "base/numbers.h"
#include "cache/disk_folder.h"
#include "cache/hash_table.h"

namespace reprise {
namespace {

constexpr size_t kMaxJobs = 8192;
constexpr size_t kAlignment = 64;

// Above all SIGXFSZ, so that a limit on file sizes fails a write and not the process.
void blockSignals() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
}

// A write, or with no `data` a touch.
struct Job {
  BlockHash key;
  std::byte* data = nullptr;
  size_t size = 0;
  size_t taken = 0;  // of the ring, with padding and any end that was too short
};

}  // namespace

// Jobs and their bytes wait in two rings. The writer never holds the mutex while it works on a file.
struct DiskStore::State {
  explicit State(const DiskStoreOptions& options)
      : folder(options.folder, options.maxBytes),
        name(options.folder.string()),
        ring(roundUp(std::max<size_t>(options.queueBytes, 1), kAlignment)) {}

  bool placeNext(size_t size) {
    if (ringUsed == 0) ringEnd = 0;
    const size_t padded = roundUp(size, kAlignment);
    const bool wraps = ringEnd + padded > ring.size();
    next = {.data = ring.data() + (wraps ? 0 : ringEnd),
            .size = size,
            .taken = padded + (wraps ? ring.size() - ringEnd : 0)};
    return jobCount < kMaxJobs && ringUsed + next.taken <= ring.size();
  }

  void push(const Job& job) {
    // Like the ring, the jobs start over when they can, and so touch little memory.
    if (jobCount == 0) firstJob = 0;
    jobs[(firstJob + jobCount++) % kMaxJobs] = job;
    changed.notify_all();
  }

  void perform(const Job& job) {
    if (job.data == nullptr || folder.sizeOf(job.key) == job.size) return folder.touch(job.key);
    const int error = folder.write(DiskFolder::Kind::kEntry, job.key, {job.data, job.size});
    if (error == 0 || std::exchange(warned, true)) return;
    logWarning("cannot write to the cache in {}: {}. Some context will be computed again after a restart.", name,
               error == EDQUOT ? "a quota or --cache-disk leaves no room" : std::generic_category().message(error));
  }

  // A scan can run out of memory, which must cost no more than a full disk does.
  template <class Work>
  static void attempt(Work work) {
    try {
      work();
    } catch (const std::exception& error) {
      logDebug("the disk cache dropped a write: {}", error.what());
    }
  }

  void run() {
    blockSignals();
    attempt([&] { folder.tidy(); });
    std::unique_lock lock(mutex);
    tidied = true;
    while (true) {
      changed.notify_all();
      changed.wait(lock, [&] { return jobCount > 0 || stopping; });
      if (jobCount == 0) return;
      const Job job = jobs[firstJob];
      lock.unlock();
      attempt([&] { perform(job); });
      lock.lock();
      if (job.data != nullptr) waiting.erase(job.key);
      ringUsed -= job.taken;
      firstJob = (firstJob + 1) % kMaxJobs;
      --jobCount;
    }
  }

  DiskFolder folder;
  std::string name;
  bool warned = false;                     // the writer's
  std::unordered_set<BlockHash> unusable;  // the caller's: damaged entries that could not be removed
  Job next;                                // the caller's: between `reserve` and `submit`

  std::mutex mutex;
  std::condition_variable changed;
  Buffer ring;
  size_t ringEnd = 0;
  size_t ringUsed = 0;
  std::vector<Job> jobs = std::vector<Job>(kMaxJobs);
  size_t firstJob = 0;
  size_t jobCount = 0;
  HashTable<std::span<const std::byte>> waiting{kMaxJobs};
  bool tidied = false;
  bool stopping = false;
  std::thread writer;
};

DiskStore::DiskStore(const DiskStoreOptions& options) : state_(std::make_unique<State>(options)) {
  state_->folder.create();
  state_->writer = std::thread(&State::run, state_.get());
}

DiskStore::~DiskStore() {
  {
    const std::lock_guard lock(state_->mutex);
    state_->stopping = true;
  }
  state_->changed.notify_all();
  state_->writer.join();
}

std::optional<size_t> DiskStore::sizeOf(const BlockHash& key) const {
  {
    const std::lock_guard lock(state_->mutex);
    if (const auto* bytes = state_->waiting.find(key)) return bytes->size();
  }
  if (state_->unusable.contains(key)) return std::nullopt;
  // Callers allocate by this size, which no checksum has vouched for yet.
  const std::optional<size_t> size = state_->folder.sizeOf(key);
  return size <= state_->ring.size() ? size : std::nullopt;
}

bool DiskStore::read(const BlockHash& key, std::span<std::byte> bytes) {
  {
    const std::lock_guard lock(state_->mutex);
    if (const auto* queued = state_->waiting.find(key); queued != nullptr && queued->size() == bytes.size()) {
      std::ranges::copy(*queued, bytes.begin());
      return true;
    }
  }
  if (state_->folder.read(key, bytes)) return true;
  if (!state_->folder.remove(DiskFolder::Kind::kEntry, key)) state_->unusable.insert(key);
  return false;
}

std::byte* DiskStore::reserve(size_t size, WhenFull whenFull) {
  if (size > state_->ring.size()) return nullptr;
  std::unique_lock lock(state_->mutex);
  while (!state_->placeNext(size)) {
    if (whenFull == WhenFull::kSkip) return nullptr;
    state_->changed.wait(lock);
  }
  return state_->next.data;
}

void DiskStore::submit(const BlockHash& key) {
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  state.next.key = key;
  if (!state.waiting.insert(key, {state.next.data, state.next.size}).second) return;
  state.ringUsed += state.next.taken;
  state.ringEnd = static_cast<size_t>(state.next.data - state.ring.data()) + roundUp(state.next.size, kAlignment);
  state.push(state.next);
}

void DiskStore::touch(const BlockHash& key) {
  const std::lock_guard lock(state_->mutex);
  // Half the queue is kept for writes, which matter more.
  if (state_->jobCount < kMaxJobs / 2) state_->push({.key = key});
}

void DiskStore::flush() {
  std::unique_lock lock(state_->mutex);
  state_->changed.wait(lock, [&] { return state_->tidied && state_->jobCount == 0; });
}

bool DiskStore::pin(const BlockHash& name, std::string_view label, std::span<const BlockHash> keys) {
  uint64_t pinnedBytes = 0;
  for (const BlockHash& key : state_->folder.pinnedWith(name, keys)) {
    if (const std::optional<size_t> size = sizeOf(key)) pinnedBytes += DiskFolder::entryFootprint(*size);
  }
  if (pinnedBytes > state_->folder.maxBytes() / 2) return false;
  // Not through the queue, whose earlier writes could push the entries out first.
  const auto store = [&] {
    blockSignals();
    return state_->folder.pin(name, label, keys) == 0;
  };
  return std::async(std::launch::async, store).get();
}

void DiskStore::unpin(const BlockHash& name) { state_->folder.remove(DiskFolder::Kind::kPin, name); }

DiskUsage listDiskStore(const std::filesystem::path& folder) { return DiskFolder(folder, 0).list(); }

DiskUsage clearDiskStore(const std::filesystem::path& folder) { return DiskFolder(folder, 0).clear(); }

}  // namespace reprise
