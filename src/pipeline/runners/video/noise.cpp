#include "pipeline/runners/video/noise.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>

#include "models/video/parts.h"

namespace reprise::video {

// Uniform numbers become normal ones by Box and Muller's rule, 16 at a time. A tail is drawn again, as a whole 16.
void NormalNoise::fill(std::span<float> values) {
  constexpr size_t kRun = 16;
  const auto draw = [&](std::span<float> uniform) {
    for (float& value : uniform) value = static_cast<float>(engine_() & 0xFFFFFFU) * 0x1p-24F;
  };
  const auto transform = [](std::span<float> run) {
    for (size_t i = 0; i < kRun / 2; ++i) {
      const float radius = std::sqrt(-2 * std::log(1 - run[i]));
      const float angle = 2 * std::numbers::pi_v<float> * run[i + kRun / 2];
      run[i] = radius * std::cos(angle);
      run[i + kRun / 2] = radius * std::sin(angle);
    }
  };
  draw(values);
  for (size_t first = 0; first + kRun <= values.size(); first += kRun) transform(values.subspan(first, kRun));
  if (values.size() % kRun == 0) return;
  draw(values.last(kRun));
  transform(values.last(kRun));
}

NoiseSchedule NoiseSchedule::read(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "scheduler_config.json";
  const Json config = readJsonObject(file);
  const Settings settings(&config, file.string());
  requireClass(settings, "MiniMaxH3Scheduler");
  if (settings.flag("stochastic_sampling").value_or(false)) {
    refuseSetting(settings.describe("stochastic_sampling"), "true", "false");
  }
  return {positiveAt(settings, "shift")};
}

}  // namespace reprise::video
