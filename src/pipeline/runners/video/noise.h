#pragma once

#include <cstdint>
#include <filesystem>
#include <random>
#include <span>

namespace reprise::video {

// The numbers of torch.randn with a generator on the CPU, so that a seed means the clip that it means in diffusers.
class NormalNoise {
 public:
  explicit NormalNoise(uint64_t seed) : engine_(static_cast<uint32_t>(seed)) {}

  // One tensor, of at least 16 values.
  void fill(std::span<float> values);

 private:
  std::mt19937 engine_;
};

// How the share of noise falls from 1 to 0, in even steps that `shift` crowds towards the noisy end.
struct NoiseSchedule {
  float shift = 1;

  // `folder` holds a scheduler_config.json.
  static NoiseSchedule read(const std::filesystem::path& folder);

  // Before a step, or with `step` equal to `steps` after the last.
  float noiseAt(int step, int steps) const {
    const float even = static_cast<float>(steps - step) / static_cast<float>(steps);
    return shift * even / (1 + (shift - 1) * even);
  }
};

}  // namespace reprise::video
