#include "pipeline/runners/talker/talker_device.h"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "base/numbers.h"
#include "device/device.h"
#include "engine/memory_plan.h"
#include "pipeline/runners/stage_model.h"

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

TalkerDevice::Bound::Bound(const Program& program, StepLimits wanted, const Backend& backend)
    : limits(std::move(wanted)),
      inputs(program, limits),
      executable(backend.bind(program, limits)),
      tokens(limits.maxRows) {
  for (int page = 0; !limits.pages.empty() && page < limits.pages.front(); ++page) pages.push_back(PageId{page});
}

int TalkerDevice::Bound::add(int stream, int firstPosition, int count, int outputs) {
  const size_t own = pages.size() / limits.maxSequences;
  const std::array tables = {std::span<const PageId>(pages).subspan(stream * own, own)};
  const int first = inputs.rows();
  inputs.add(std::span(tokens).first(count), firstPosition, {std::span(tables).first(limits.pages.size())}, outputs);
  return first;
}

TalkerDevice::TalkerDevice(const Talker& model, const RuntimeConfig& runtime, Sizes sizes)
    : TalkerDevice(model, runtime, sizes, *talkerBackend(runtime, runtime.threads)) {}

TalkerDevice::TalkerDevice(const Talker& model, const RuntimeConfig& runtime, Sizes sizes, const Backend& backend)
    : model_(model),
      decoder_(model.decoder, decoderLimits(runtime, sizes), backend),
      predictor_(model.predictor, predictorLimits(model, runtime, sizes), backend),
      sampler_(static_cast<int>(model.codeEmbeddings.back().rows())),
      embedding_(model.width()) {
  const std::unique_ptr<Backend> forHeads = headBackend(runtime);
  heads_.reserve(model.heads.size());
  for (const Program& head : model.heads) heads_.emplace_back(head, headLimits(sizes), *forHeads);
}

int TalkerDevice::addRows(int stream, int firstPosition, int count, bool wantsCode) {
  return decoder_.add(stream, firstPosition, count, wantsCode ? 1 : 0);
}

void TalkerDevice::complete(std::span<Frame> frames) {
  if (frames.empty()) return;
  const ValueRows states = decoder_.executable->exposed(Talker::kLastState);
  for (Frame& frame : frames) std::ranges::fill(frame.sum, 0.0F);
  for (int code = 0; code < model_.codesPerFrame(); ++code) {
    const bool isLast = code + 1 == model_.codesPerFrame();
    StepInputs& inputs = predictor_.inputs;
    inputs.clear();
    for (int index = 0; index < std::ssize(frames); ++index) {
      Frame& frame = frames[index];
      model_.codeEmbeddings[code].readRow(frame.codes[code], embedding_);
      std::ranges::transform(frame.sum, embedding_, frame.sum.begin(), std::plus());
      if (isLast) continue;
      const int first = code == 0 ? predictor_.add(index, 0, 2, 1) : predictor_.add(index, code + 1, 1, 1);
      if (code == 0) std::ranges::copy(states[frame.output], inputs.input(kOnlyInput, first).begin());
      std::ranges::copy(embedding_, inputs.input(kOnlyInput, inputs.rows() - 1).begin());
    }
    if (!isLast) pickCode(frames, code + 1);
  }
}

void TalkerDevice::pickCode(std::span<Frame> frames, int code) {
  const Logits states = predictor_.executable->step(predictor_.inputs);
  Bound& head = heads_[code - 1];
  head.inputs.clear();
  for (int index = 0; index < std::ssize(frames); ++index) {
    std::ranges::copy(states[index], head.inputs.input(kOnlyInput, head.add(index, 0, 1, 1)).begin());
  }
  const Logits logits = head.executable->step(head.inputs);
  for (int index = 0; index < std::ssize(frames); ++index) {
    Frame& frame = frames[index];
    // Each code of each frame has a random number of its own.
    frame.sampling.choice = code;
    frame.codes[code] = sampler_.sample(logits[index], frame.sampling, frame.earlier, 0);
  }
}

}  // namespace reprise::pipeline
