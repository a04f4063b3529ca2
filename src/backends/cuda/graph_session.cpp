#include "backends/cuda/graph_session.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace reprise::cuda {
namespace {

// A bucket is two powers of two below 2^31. Room for all means that entries never move, and a step never allocates.
constexpr size_t kMostBuckets = size_t{31} * 31;

int powerOfTwoFrom(int count) { return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::max(count, 1)))); }

}  // namespace

GraphBucket GraphBucket::of(int batch, int numPages) { return {powerOfTwoFrom(batch), powerOfTwoFrom(numPages)}; }

std::unique_ptr<DecodeCudaGraphSession> DecodeCudaGraphSession::tryCreate(Stream& stream, bool enabled, int capacity) {
  if (!enabled || capacity < 1) return nullptr;
  try {
    stream.beginCapture();
    stream.endCapture();
  } catch (const Error& error) {
    logDebug("decoding runs without graphs: {}", error.what());
    return nullptr;
  }
  return std::unique_ptr<DecodeCudaGraphSession>(new DecodeCudaGraphSession(stream, capacity));
}

DecodeCudaGraphSession::DecodeCudaGraphSession(Stream& stream, int capacity) : stream_(stream), capacity_(capacity) {
  entries_.reserve(kMostBuckets);
}

DecodeCudaGraphSession::Entry& DecodeCudaGraphSession::entryOf(int batch, int numPages) {
  const GraphBucket bucket = GraphBucket::of(batch, numPages);
  const auto found = std::ranges::find(entries_, bucket, &Entry::bucket);
  return found == entries_.end() ? entries_.emplace_back(Entry{bucket}) : *found;
}

bool DecodeCudaGraphSession::hasGraph(int batch, int numPages) { return entryOf(batch, numPages).graph.has_value(); }

bool DecodeCudaGraphSession::canReplay(int batch, int numPages) {
  current_ = &entryOf(batch, numPages);
  return current_->graph.has_value();
}

bool DecodeCudaGraphSession::shouldCapture(int batch, int numPages, int tpRank, bool prefetch) {
  if (closed_ || capturing_) return false;
  Entry* entry = &entryOf(batch, numPages);
  wanted_ = nullptr;
  if (entry->graph || entry->failed) return false;
  if (entry->eagerSteps < kWarmUpSteps) {
    ++entry->eagerSteps;
    return false;
  }
  wanted_ = entry;
  prefetching_ = prefetch;
  rank_ = tpRank;
  return true;
}

bool DecodeCudaGraphSession::beginCapture(int deviceIndex) {
  if (wanted_ == nullptr || capturing_ || deviceIndex != stream_.device()) return false;
  try {
    stream_.beginCapture();
  } catch (const Error& error) {
    giveUp(*std::exchange(wanted_, nullptr), error.what());
    return false;
  }
  capturing_.emplace();
  return true;
}

void DecodeCudaGraphSession::endCapture() {
  if (!capturing_) return;
  const Stopwatch stopwatch = *std::exchange(capturing_, std::nullopt);
  Entry& entry = *std::exchange(wanted_, nullptr);
  try {
    entry.graph = stream_.endCapture();
  } catch (const Error& error) {
    return giveUp(entry, error.what());
  }
  entry.lastUse = ++uses_;
  if (!prefetching_) current_ = &entry;
  makeRoom();
  captured_ = entry.bucket;
  lastCaptureMs_ = 1e3 * stopwatch.seconds();
  logDebug("rank {} captured a decode step of {} rows and {} pages in {:.1f} ms", rank_, captured_.batch,
           captured_.numPages, lastCaptureMs_);
}

void DecodeCudaGraphSession::dropCapture() noexcept {
  wanted_ = nullptr;
  if (!std::exchange(capturing_, std::nullopt)) return;
  try {
    stream_.endCapture();
  } catch (const Error&) {
    // Expected of a capture that went wrong. The stream has left it all the same.
  }
}

void DecodeCudaGraphSession::giveUp(int batch, int numPages, std::string_view reason) {
  dropCapture();
  giveUp(entryOf(batch, numPages), reason);
}

void DecodeCudaGraphSession::giveUp(Entry& entry, std::string_view reason) {
  entry.graph.reset();
  if (std::exchange(entry.failed, true)) return;
  logLine(std::exchange(warned_, true) ? LogLevel::kDebug : LogLevel::kWarning,
          fmt::format("decode steps of {} rows and {} pages run without a graph, which is slower: {}",
                      entry.bucket.batch, entry.bucket.numPages, reason));
}

// CUDA frees a graph that is still running only once it has finished.
void DecodeCudaGraphSession::makeRoom() {
  if (std::ranges::count_if(entries_, [](const Entry& entry) { return entry.graph.has_value(); }) <= capacity_) return;
  Entry& oldest = *std::ranges::min_element(
      entries_, {}, [&](const Entry& entry) { return entry.graph && &entry != current_ ? entry.lastUse : UINT64_MAX; });
  oldest = {oldest.bucket};
}

void DecodeCudaGraphSession::replay(int tpRank) {
  if (current_ == nullptr || !current_->graph) fail(ErrorKind::kInternal, "rank {} has no graph to replay.", tpRank);
  current_->lastUse = ++uses_;
  stream_.launch(*current_->graph);
}

void DecodeCudaGraphSession::close() noexcept {
  closed_ = true;
  dropCapture();
  current_ = nullptr;
  entries_.clear();
}

}  // namespace reprise::cuda
