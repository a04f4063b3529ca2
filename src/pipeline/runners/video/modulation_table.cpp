#include "pipeline/runners/video/modulation_table.h"

#include <algorithm>
#include <cmath>

#include "pipeline/runners/stage_model.h"

namespace reprise::video {
namespace {

using pipeline::oneSequenceOf;
using pipeline::StageModel;

Program programOf(const Modulation& modulation) {
  Builder b(Precision::kStored);
  const Value embedding = b.input(static_cast<int>(modulation.weights.matrix.cols()));
  b.expose(b.linear(embedding, modulation.weights), Rows::kTokens);
  return b.finish();
}

// The cosines and then the sines, at frequencies that fall from 1 towards 1 / 10,000.
void writeSinusoids(float timestep, std::span<float> row) {
  const size_t half = row.size() / 2;
  for (size_t i = 0; i < half; ++i) {
    const float angle = timestep * std::exp(-std::log(10'000.0F) * static_cast<float>(i) / static_cast<float>(half));
    row[i] = std::cos(angle);
    row[half + i] = std::sin(angle);
  }
}

}  // namespace

ModulationTable::ModulationTable(const Denoiser& model, const Backend& backend, Schedules schedules, int mostSteps,
                                 size_t stepBytes)
    : model_(model), backend_(backend), schedules_(schedules), mostSteps_(mostSteps), stepBytes_(stepBytes) {}

uint64_t ModulationTable::memoryBytes() const {
  const StepLimits limits = oneSequenceOf(mostSteps_);
  const uint64_t passing = std::max(reprise::bytesOf(model_.timeEmbedder, backend_, limits),
                                    reprise::bytesOf(programOf(model_.modulations.front()), backend_, limits));
  // The biases, which stay, are as large as one step's table.
  return (mostSteps_ + 1) * stepBytes_ + passing;
}

void ModulationTable::allocate() { tables_ = Buffer(mostSteps_ * stepBytes_); }

// The model counts time from noise, at 0, to the clean clip, at 1.
std::vector<float> ModulationTable::embedTimesteps(const NoiseSchedule& schedule, int steps) const {
  StageModel embedder(model_.timeEmbedder, oneSequenceOf(steps));
  embedder.load(backend_);
  embedder.inputs().addRows(steps);
  for (int step = 0; step < steps; ++step) {
    writeSinusoids(1 - schedule.noiseAt(step, steps), embedder.inputs().input(InputId{0}, step));
  }
  embedder.step();
  std::vector<float> embeddings;
  const ValueRows rows = embedder.result();
  for (int step = 0; step < steps; ++step) embeddings.insert(embeddings.end(), rows[step].begin(), rows[step].end());
  return embeddings;
}

void ModulationTable::project(const Modulation& modulation, std::span<const float> embeddings, int steps) {
  StageModel projection(programOf(modulation), oneSequenceOf(steps));
  projection.load(backend_);
  projection.inputs().addRows(steps);
  for (int step = 0; step < steps; ++step) {
    const std::span<float> row = projection.inputs().input(InputId{0}, step);
    std::ranges::copy(embeddings.subspan(step * row.size(), row.size()), row.begin());
  }
  projection.step();
  const ValueRows rows = projection.result();
  const size_t offset = static_cast<size_t>(modulation.modality) * model_.tableWidth + modulation.first;
  for (int step = 0; step < steps; ++step) {
    std::ranges::copy(rows[step], reinterpret_cast<float*>(tables_.data() + step * stepBytes_) + offset);
  }
}

bool ModulationTable::compute(int steps, const std::function<bool()>& abandoned) {
  if (steps == steps_) return true;
  steps_ = 0;
  const std::vector<float> video = embedTimesteps(schedules_.video, steps);
  const std::vector<float> audio = embedTimesteps(schedules_.audio, steps);
  for (const Modulation& modulation : model_.modulations) {
    if (abandoned()) return false;
    project(modulation, modulation.modality == Modality::kAudio ? audio : video, steps);
  }
  steps_ = steps;
  return true;
}

}  // namespace reprise::video
