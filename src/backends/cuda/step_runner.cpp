#include "backends/cuda/step_runner.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/numbers.h"

namespace reprise::cuda {

StepShape shapeOf(const StepInputs& inputs) {
  return {.rows = inputs.rows(),
          .outputs = inputs.rowsOf(Rows::kOutputs),
          .sequences = static_cast<int>(inputs.sequences().size()),
          .keys = 1 + std::ranges::max(inputs.positions())};
}

StepRunner::StepRunner(Stream& stream, const Program& program, const StepLimits& limits, bool graphs, Enqueue enqueue)
    : stream_(stream),
      limits_(limits),
      rank_(rankOf(program)),
      enqueue_(std::move(enqueue)),
      // An encoder's steps are long, and none is a decode. Nor has a later rank logits, but it follows the first.
      session_(DecodeCudaGraphSession::tryCreate(stream, graphs && (program.logits != kNoValue || rank_ != nullptr))) {}

StepShape StepRunner::boundsOf(GraphBucket bucket) const {
  const int rows = std::min({bucket.batch, limits_.maxRows, limits_.maxOutputs});
  return {rows, rows, std::min(rows, limits_.maxSequences), std::min(bucket.numPages * pageSize(), limits_.context)};
}

// NCCL wants all ranks or none to capture a sum, and likewise to replay it. So they fail together.
bool StepRunner::hasSession() {
  if (!std::exchange(settled_, true) && !allAgree(session_ != nullptr)) session_.reset();
  return session_ != nullptr;
}

void StepRunner::warmUpOrCapture(GraphBucket bucket, bool prefetch) {
  const auto [batch, numPages] = bucket;
  if (!session_->shouldCapture(batch, numPages, tpRank(), prefetch)) return;
  if (allAgree(session_->beginCapture(stream_.device()))) {
    try {
      enqueue_(boundsOf(bucket));
      session_->endCapture();
    } catch (const std::exception& error) {
      session_->giveUp(batch, numPages, error.what());
    }
  }
  if (!allAgree(session_->hasGraph(batch, numPages)))
    session_->giveUp(batch, numPages, "another rank's capture failed.");
}

void StepRunner::run(const StepInputs& inputs) {
  const StepShape shape = shapeOf(inputs);
  if (shape.rows > kMaxGraphRows || shape.outputs < shape.rows || !hasSession()) return enqueue_(shape);

  const GraphBucket bucket = GraphBucket::of(shape.rows, ceilDiv(shape.keys, pageSize()));
  warmUpOrCapture(bucket);
  session_->canReplay(bucket.batch, bucket.numPages) ? session_->replay(tpRank()) : enqueue_(shape);

  // The device is busy with this step meanwhile.
  const int edge = bucket.numPages * pageSize();
  if (edge < limits_.context && edge - shape.keys < kPrefetchSteps) {
    warmUpOrCapture({bucket.batch, 2 * bucket.numPages}, true);
  }
}

bool StepRunner::captureAll() {
  if (!hasSession()) return false;
  const GraphBucket largest = GraphBucket::of(std::min({kMaxGraphRows, limits_.maxRows, limits_.maxOutputs}),
                                              ceilDiv(limits_.context, pageSize()));
  int graphs = 0;
  for (int batch = 1; batch <= largest.batch; batch *= 2) {
    for (int numPages = 1; numPages <= largest.numPages && graphs < session_->capacity(); numPages *= 2) {
      for (int step = 0; step <= DecodeCudaGraphSession::kWarmUpSteps; ++step) warmUpOrCapture({batch, numPages});
      if (session_->hasGraph(batch, numPages)) ++graphs;
    }
  }
  return graphs > 0;
}

}  // namespace reprise::cuda
