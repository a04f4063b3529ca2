#include "pipeline/runners/video/stages.h"

#include <array>

#include "base/error.h"
#include "device/device.h"

namespace reprise::pipeline {

// The parts together outgrow the cache of repacked weights, where they would only evict each other and all else.
VideoStage::VideoStage(const StageInitContext& init)
    : shared_(*init.shared),
      backend_(makeBackend({.threads = shared_.threads(), .device = shared_.runtime.device, .graphs = false},
                           /*cachesWeights=*/false)) {
  if (init.maxBatch > 1) fail(ErrorKind::kUnsupported, "it takes one request at a time. Set its max_batch to 1.");
  if (shared_.runtime.tensorParallel > 1) {
    fail(ErrorKind::kUnsupported, "--tensor-parallel cannot split MiniMax-H3. Run it without that flag.");
  }
}

void VideoStage::preallocate() {
  shared_.claimMemory(memoryBytes());
  load([&](uint64_t done, uint64_t total) {
    if (shared_.onLoad && !shared_.onLoad(done, total)) fail(ErrorKind::kIo, "its loading was stopped.");
  });
}

int longestPrompt(const RuntimeConfig& runtime, int maxSeq) {
  constexpr int kDefault = 2048;
  constexpr int kMost = 1 << 14;
  const int given = runtime.context > 0 ? runtime.context : maxSeq;
  if (given > kMost) {
    fail(ErrorKind::kInvalidInput, "a prompt can have at most {} tokens. Lower --context or max_seq.", kMost);
  }
  return given > 0 ? given : kDefault;
}

void VideoStage::sendProgress(StageExecContext& ctx, int done, int total) {
  const std::array<int32_t, 2> counts = {done, total};
  ctx.out.send("progress", {counts.data(), {1, 2}, PortKind::kCodec, sizeof(int32_t)});
}

}  // namespace reprise::pipeline
