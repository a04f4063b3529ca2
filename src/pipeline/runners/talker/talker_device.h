#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/sampler.h"
#include "models/omni/talker.h"
#include "program/backend.h"
#include "reprise/config.h"

namespace reprise::pipeline {

// The talker's programs bound to a device, with the state of one answer for each stream. Nothing allocates after
// construction, and no stream's bits depend on the others.
class TalkerDevice {
 public:
  static constexpr int kOpeningRows = 128;  // in one step, beside a row for each stream

  struct Sizes {
    int streams = 1;
    int context = 0;
  };

  // A frame whose first code the decoder has given.
  struct Frame {
    int output = 0;  // of the decoder's last step
    SamplingParams sampling;
    std::span<const int32_t> earlier;  // the first codes of the frames before
    std::span<int32_t> codes;
    std::span<float> sum;  // of their embeddings
  };

  static uint64_t memoryBytes(const Talker& model, const RuntimeConfig& runtime, Sizes sizes);

  // `model` is borrowed.
  TalkerDevice(const Talker& model, const RuntimeConfig& runtime, Sizes sizes);

  // The decoder's next step. The caller clears it, adds rows, and fills their inputs.
  StepInputs& inputs() { return decoder_.inputs; }
  // Returns the first of the rows. With `wantsCode`, the last is an output.
  int addRows(int stream, int firstPosition, int count, bool wantsCode);
  Logits decode() { return decoder_.executable->step(decoder_.inputs); }

  // Picks the other codes of all these frames together, and sums the embeddings of each.
  void complete(std::span<Frame> frames);

 private:
  struct Bound {
    Bound(const Program& program, StepLimits wanted, const Backend& backend);
    int add(int stream, int firstPosition, int count, int outputs);

    StepLimits limits;
    StepInputs inputs;
    std::unique_ptr<Executable> executable;
    std::vector<PageId> pages;    // 0, 1, 2 and so on: each stream has an equal part
    std::vector<int32_t> tokens;  // zeros, since rows come by their inputs
  };

  TalkerDevice(const Talker& model, const RuntimeConfig& runtime, Sizes sizes, const Backend& backend);
  void pickCode(std::span<Frame> frames, int code);

  const Talker& model_;
  Bound decoder_;
  Bound predictor_;
  std::vector<Bound> heads_;
  Sampler sampler_;
  std::vector<float> embedding_;
};

}  // namespace reprise::pipeline
