#pragma once

#include <cstdint>

#include "reprise/media.h"

namespace reprise::testing {

// Slopes with sharp edges: the picture that tools/make_vision_fixtures.py shows to its references.
inline Image testPicture(int width, int height) {
  Image image{width, height, {}};
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      for (int64_t color = 0; color < 3; ++color) {
        image.rgb.push_back(
            static_cast<uint8_t>(x * (3 + color) + y * (7 - 2 * color) + x * y % 23 + 90 * color + width));
      }
    }
  }
  return image;
}

}  // namespace reprise::testing
