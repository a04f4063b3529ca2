#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "models/video/denoiser.h"
#include "pipeline/runners/video/noise.h"
#include "program/backend.h"

namespace reprise::video {

// The denoiser's shifts, scales and gates for each step of a schedule. Their projections are two fifths of its weights
// but see only the timestep, so each is loaded, applied to all steps and dropped in turn.
class ModulationTable {
 public:
  struct Schedules {
    NoiseSchedule video;  // which the text shares
    NoiseSchedule audio;
  };

  // The first two are borrowed. `stepBytes` is the size of the slot that takes a step's table.
  ModulationTable(const Denoiser& model, const Backend& backend, Schedules schedules, int mostSteps, size_t stepBytes);

  // With what `compute` takes for a moment.
  uint64_t memoryBytes() const;
  void allocate();

  // False where it was abandoned. The same count as last time costs nothing.
  bool compute(int steps, const std::function<bool()>& abandoned);
  std::span<const std::byte> at(int step) const { return {tables_.data() + step * stepBytes_, stepBytes_}; }

 private:
  std::vector<float> embedTimesteps(const NoiseSchedule& schedule, int steps) const;
  void project(const Modulation& modulation, std::span<const float> embeddings, int steps);

  const Denoiser& model_;
  const Backend& backend_;
  Schedules schedules_;
  int mostSteps_;
  size_t stepBytes_;
  Buffer tables_;
  int steps_ = 0;  // that it holds
};

}  // namespace reprise::video
