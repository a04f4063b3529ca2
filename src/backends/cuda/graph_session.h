#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "backends/cuda/runtime.h"
#include "base/stopwatch.h"

namespace reprise::cuda {

// The decode steps that one graph serves: those with at most this many rows, and pages in any one row.
struct GraphBucket {
  int batch = -1;
  int numPages = -1;

  // Rounds both up to a power of two.
  static GraphBucket of(int batch, int numPages);
  bool operator==(const GraphBucket&) const = default;
};

// The captured decode steps of one stream, and so of one device or one tensor-parallel rank. A method that takes a
// batch and a count of pages rounds them to their bucket. One thread at a time may use it.
class DecodeCudaGraphSession {
 public:
  static constexpr int kWarmUpSteps = 2;
  static constexpr int kDefaultCapacity = 64;

  // Null where graphs are not `enabled`, or the stream cannot capture. Beyond `capacity`, the graph that was used
  // longest ago goes. The stream must outlive the session.
  static std::unique_ptr<DecodeCudaGraphSession> tryCreate(Stream& stream, bool enabled = true,
                                                           int capacity = kDefaultCapacity);
  ~DecodeCudaGraphSession() { close(); }
  DecodeCudaGraphSession(const DecodeCudaGraphSession&) = delete;
  DecodeCudaGraphSession& operator=(const DecodeCudaGraphSession&) = delete;

  // Whether the bucket has a graph. If so, that is the one that `replay` launches.
  bool canReplay(int batch, int numPages);
  // The same, with no effect on `replay`.
  bool hasGraph(int batch, int numPages);

  // Counts an eager step for the bucket, and is true from the third on, unless the bucket has a graph or its capture
  // has failed. If true, that is the bucket that `beginCapture` captures. A `prefetch` is counted alike, but its
  // capture leaves `replay` with the graph that it had.
  bool shouldCapture(int batch, int numPages, int tpRank, bool prefetch = false);

  // Whether a capture started. Until it ends, the stream records its work and runs none of it.
  bool beginCapture(int deviceIndex);
  // Instantiates the graph, and does nothing where no capture is open. After a failure, `canReplay` is false.
  void endCapture();
  // Ends any open capture, and leaves the bucket to eager steps for good.
  void giveUp(int batch, int numPages, std::string_view reason);

  // Its inputs are already on the device. Throws if there is no graph.
  void replay(int tpRank);

  // Of the latest capture that succeeded; -1 before any.
  int capturedBatch() const { return captured_.batch; }
  int capturedNumPages() const { return captured_.numPages; }
  double lastCaptureMs() const { return lastCaptureMs_; }

  int capacity() const { return capacity_; }

  // Frees the graphs for good. Steps run eagerly from then on.
  void close() noexcept;

 private:
  struct Entry {
    GraphBucket bucket;
    int eagerSteps = 0;
    bool failed = false;
    std::optional<Graph> graph;
    uint64_t lastUse = 0;
  };

  DecodeCudaGraphSession(Stream& stream, int capacity);
  Entry& entryOf(int batch, int numPages);
  void dropCapture() noexcept;
  void giveUp(Entry& entry, std::string_view reason);
  void makeRoom();

  Stream& stream_;
  int capacity_;
  std::vector<Entry> entries_;  // never removed, so that a failure is remembered
  Entry* current_ = nullptr;
  Entry* wanted_ = nullptr;
  bool prefetching_ = false;
  int rank_ = 0;
  std::optional<Stopwatch> capturing_;
  GraphBucket captured_;
  double lastCaptureMs_ = 0;
  uint64_t uses_ = 0;
  bool warned_ = false;
  bool closed_ = false;
};

}  // namespace reprise::cuda
