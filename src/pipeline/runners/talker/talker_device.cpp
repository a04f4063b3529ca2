#include "pipeline/runners/talker/talker_device.h"

#include <algorithm>
#include <functional>
#include <memory>

#include "base/numbers.h"
#include "device/device.h"
#include "engine/memory_plan.h"

namespace reprise::pipeline {
namespace {

constexpr InputId kOnlyInput{0};

StepLimits pagedLimits(int streams, int context, int rows, int pageSize, const RuntimeConfig& runtime) {
  return {.maxRows = rows,
          .maxOutputs = streams,
          .maxSequences = streams,
          .context = context,
          .pageSize = pageSize,
          .pages = {streams * ceilDiv(context, pageSize)},
          .kv = kvTypeOf(runtime.kv)};
}

StepLimits decoderLimits(const RuntimeConfig& runtime, TalkerDevice::Sizes sizes) {
  return pagedLimits(sizes.streams, sizes.context, TalkerDevice::kOpeningRows + sizes.streams, 64, runtime);
}

// A frame's first step has the decoder's state and the first code.
StepLimits predictorLimits(const Talker& model, const RuntimeConfig& runtime, TalkerDevice::Sizes sizes) {
  return pagedLimits(sizes.streams, model.codesPerFrame(), 2 * sizes.streams, 16, runtime);
}

StepLimits headLimits(TalkerDevice::Sizes sizes) {
  return {.maxRows = sizes.streams, .maxOutputs = sizes.streams, .maxSequences = sizes.streams, .context = 1};
}

// The talker is small enough for one device.
std::unique_ptr<Backend> talkerBackend(const RuntimeConfig& runtime, int threads) {
  return makeBackend({.threads = threads, .device = runtime.device, .graphs = runtime.graphs});
}

// A head is a few hundredths of a step, which is not worth a team of threads for each.
std::unique_ptr<Backend> headBackend(const RuntimeConfig& runtime) { return talkerBackend(runtime, 1); }

}  // namespace

uint64_t TalkerDevice::memoryBytes(const Talker& model, const RuntimeConfig& runtime, Sizes sizes) {
  const std::unique_ptr<Backend> backend = talkerBackend(runtime, runtime.threads);
  uint64_t bytes = bytesOf(model.decoder, *backend, decoderLimits(runtime, sizes)) +
                   bytesOf(model.predictor, *backend, predictorLimits(model, runtime, sizes));
  const std::unique_ptr<Backend> forHeads = headBackend(runtime);
  for (const Program& head : model.heads) bytes += bytesOf(head, *forHeads, headLimits(sizes));
  for (const Matrix& table : model.codeEmbeddings) bytes += table.tensor().bytes.size();
  return bytes;
}

TalkerDevice::TalkerDevice(const Talker& model, const RuntimeConfig& runtime, Sizes sizes)
    : model_(model),
      decoder_(model.decoder, decoderLimits(runtime, sizes)),
      predictor_(model.predictor, predictorLimits(model, runtime, sizes)),
      sampler_(static_cast<int>(model.codeEmbeddings.back().rows())),
      embedding_(model.width()) {
  const std::unique_ptr<Backend> backend = talkerBackend(runtime, runtime.threads);
  decoder_.load(*backend);
  predictor_.load(*backend);
  const std::unique_ptr<Backend> forHeads = headBackend(runtime);
  for (const Program& head : model.heads) heads_.emplace_back(head, headLimits(sizes)).load(*forHeads);
}

int TalkerDevice::addRows(int stream, int firstPosition, int count, bool wantsCode) {
  return decoder_.add(stream, count, firstPosition, wantsCode ? 1 : 0);
}

void TalkerDevice::complete(std::span<Frame> frames) {
  if (frames.empty()) return;
  const ValueRows states = decoder_.executable().exposed(Talker::kLastState);
  for (Frame& frame : frames) std::ranges::fill(frame.sum, 0.0F);
  for (int code = 0; code < model_.codesPerFrame(); ++code) {
    const bool isLast = code + 1 == model_.codesPerFrame();
    StepInputs& inputs = predictor_.inputs();
    inputs.clear();
    for (int index = 0; index < std::ssize(frames); ++index) {
      Frame& frame = frames[index];
      model_.codeEmbeddings[code].readRow(frame.codes[code], embedding_);
      std::ranges::transform(frame.sum, embedding_, frame.sum.begin(), std::plus());
      if (isLast) continue;
      const int first = code == 0 ? predictor_.add(index, 2, 0, 1) : predictor_.add(index, 1, code + 1, 1);
      if (code == 0) std::ranges::copy(states[frame.output], inputs.input(kOnlyInput, first).begin());
      std::ranges::copy(embedding_, inputs.input(kOnlyInput, inputs.rows() - 1).begin());
    }
    if (!isLast) pickCode(frames, code + 1);
  }
}

void TalkerDevice::pickCode(std::span<Frame> frames, int code) {
  const Logits states = predictor_.step();
  StageModel& head = heads_[code - 1];
  head.inputs().clear();
  for (int index = 0; index < std::ssize(frames); ++index) {
    std::ranges::copy(states[index], head.inputs().input(kOnlyInput, head.add(index, 1, 0, 1)).begin());
  }
  const Logits logits = head.step();
  for (int index = 0; index < std::ssize(frames); ++index) {
    Frame& frame = frames[index];
    // Each code of each frame has a random number of its own.
    frame.sampling.choice = code;
    frame.codes[code] = sampler_.sample(logits[index], frame.sampling, frame.earlier, 0);
  }
}

}  // namespace reprise::pipeline
