#pragma once

#include <cmath>
#include <filesystem>
#include <numbers>
#include <vector>

// What tools/make_speech_fixtures.py writes.
namespace reprise::testing {

inline std::filesystem::path speechFixture(const std::filesystem::path& name) {
  return std::filesystem::path(REPRISE_FIXTURES) / "speech" / name;
}

// The sound that the tiny Whisper's expected values are for. That model has windows of two seconds.
inline std::vector<float> warble(double seconds, int rate = 16000) {
  std::vector<float> samples(std::lround(seconds * rate));
  for (size_t i = 0; i < samples.size(); ++i) {
    const double t = static_cast<double>(i) / rate;
    const double low = std::sin(2 * std::numbers::pi * (700 * t + 90 * std::sin(4.3 * t)));
    const double high = std::sin(2 * std::numbers::pi * (4000 * t + 1900 * std::sin(1.7 * t)));
    samples[i] = static_cast<float>((0.3 + 0.2 * std::sin(0.4 * t - 1)) * (low * std::cos(7 * t) + 0.5 * high));
  }
  return samples;
}

}  // namespace reprise::testing
