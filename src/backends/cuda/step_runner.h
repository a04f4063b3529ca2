#pragma once

#include <algorithm>
#include <functional>
#include <memory>

#include "backends/cuda/graph_session.h"
#include "backends/cuda/runtime.h"
#include "program/ranks.h"
#include "program/step.h"

namespace reprise::cuda {

// Upper bounds on a step, which size its grids. Kernels read the true counts on the device, and no bit depends on
// these. None exceeds its StepLimits.
struct StepShape {
  int rows = 0;
  int outputs = 0;
  int sequences = 0;
  int keys = 0;  // tokens in the longest sequence
};

// The tightest bounds on a step, which must have a row.
StepShape shapeOf(const StepInputs& inputs);

// Puts each step on a stream: as one graph where it can, and else kernel by kernel.
class StepRunner {
 public:
  // With more rows than this, launching is a small part of a step.
  static constexpr int kMaxGraphRows = 64;
  // A bucket's successor is captured during this many steps before its edge.
  static constexpr int kPrefetchSteps = 3;

  // Launches a step's kernels, and neither allocates nor waits.
  using Enqueue = std::function<void(const StepShape&)>;

  StepRunner(Stream& stream, const Program& program, const StepLimits& limits, bool graphs, Enqueue enqueue);

  // The inputs have been uploaded. Steps in which every row wants its logits are replayed: decodes, with or without
  // guesses.
  void run(const StepInputs& inputs);

  // Captures as many buckets as the session keeps, the smallest first. It runs nothing. False if there is no graph.
  bool captureAll();

 private:
  StepShape boundsOf(GraphBucket bucket) const;
  int pageSize() const { return std::max(limits_.pageSize, 1); }
  bool hasSession();
  int tpRank() const { return rank_ != nullptr ? rank_->index() : 0; }
  bool allAgree(bool yes) { return rank_ != nullptr ? rank_->allAgree(yes) : yes; }
  void warmUpOrCapture(GraphBucket bucket, bool prefetch = false);

  Stream& stream_;
  StepLimits limits_;
  Rank* rank_;  // null where the Program is whole
  Enqueue enqueue_;
  std::unique_ptr<DecodeCudaGraphSession> session_;
  bool settled_ = false;  // whether the ranks have told each other if they have a session
};

}  // namespace reprise::cuda
