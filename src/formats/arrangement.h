#pragma once

#include <cstdint>
#include <vector>

namespace reprise {

// What a row goes through before it meets a matrix whose columns were sorted or scaled for quantising. Channel i of the
// result is row[sourceOf(i)] * scaleOf(i).
struct Arrangement {
  std::vector<int32_t> sources;  // empty where the order stays
  std::vector<float> scales;     // empty where all are 1

  int64_t sourceOf(int64_t channel) const { return sources.empty() ? channel : sources[channel]; }
  float scaleOf(int64_t channel) const { return scales.empty() ? 1 : scales[channel]; }
  bool empty() const { return sources.empty() && scales.empty(); }
  bool operator==(const Arrangement&) const = default;
};

}  // namespace reprise
