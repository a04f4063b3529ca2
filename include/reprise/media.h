#pragma once

#include <cstdint>
#include <vector>

namespace reprise {

// Rows from the top, with three bytes for each pixel.
struct Image {
  int width = 0;
  int height = 0;
  std::vector<uint8_t> rgb;
};

// One channel, from -1 to 1.
struct Audio {
  int sampleRate = 0;
  std::vector<float> samples;
};

}  // namespace reprise
