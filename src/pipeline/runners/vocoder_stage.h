#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "program/backend.h"
#include "program/precision.h"
#include "reprise/stage.h"

// What the stages that make sound have in common.
namespace reprise::pipeline {

// Samples that wait for room in the output "pcm".
class PendingAudio {
 public:
  void reserve(size_t samples) { samples_.reserve(samples); }
  bool empty() const { return sent_ == samples_.size(); }

  // Forgets what it held, and makes room for `length` samples in each of the channels.
  void start(int64_t length, int channels);
  // Fills a channel from rows of samples, which it clamps to the range of audio.
  void fill(int channel, const ValueRows& rows);
  // In place of those two, for one channel. `samples` is left with the memory that this held.
  void swapIn(std::vector<float>& samples);
  // Sends what there is room for, and returns that length.
  size_t send(PortBindings& out, int rate);

 private:
  std::vector<float> samples_;
  size_t sent_ = 0;
  int channels_ = 1;
};

// As stored, unless narrower weights are asked for: they save a vocoder little, and their rounding is noise in its
// sound.
Precision vocoderPrecision(const SharedResources& shared);

// For one device: a vocoder is too small to split over ranks.
std::unique_ptr<Backend> vocoderBackend(const SharedResources& shared);

// `Stage` loads nothing before `preallocate`, and has `bytes()`.
template <class Stage>
Runner vocoderRunner(Runner::Port input, const std::function<void(const Json&)>& checkConfig) {
  return {.create =
              [](const StageInitContext& init) {
                auto stage = std::make_unique<Stage>(init);
                init.shared->claimMemory(stage->bytes());
                return stage;
              },
          .inputs = {std::move(input)},
          .outputs = {{"pcm", PortKind::kAudio}},
          .needsArtifact = true,
          .checkConfig = checkConfig,
          .measure = [](const StageInitContext& init) { return Stage(init).bytes(); }};
}

}  // namespace reprise::pipeline
