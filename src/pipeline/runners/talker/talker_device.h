#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "engine/sampler.h"
#include "models/omni/talker.h"
#include "pipeline/runners/stage_model.h"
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
  StepInputs& inputs() { return decoder_.inputs(); }
  // Returns the first of the rows. With `wantsCode`, the last is an output.
  int addRows(int stream, int firstPosition, int count, bool wantsCode);
  Logits decode() { return decoder_.step(); }

  // Picks the other codes of all these frames together, and sums the embeddings of each.
  void complete(std::span<Frame> frames);

 private:
  void pickCode(std::span<Frame> frames, int code);

  const Talker& model_;
  StageModel decoder_;
  StageModel predictor_;
  std::deque<StageModel> heads_;
  Sampler sampler_;
  std::vector<float> embedding_;
};

}  // namespace reprise::pipeline
