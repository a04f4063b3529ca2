#pragma once

#include "reprise/media.h"

namespace reprise {

enum class ResizeFilter { kBilinear, kBicubic, kLanczos };

// Scales with antialiasing, to the very bytes that torchvision gives on the CPU: models are tested on those. Pillow has
// the same filters with finer weights. Every side is at least 1.
Image resize(const Image& image, int width, int height, ResizeFilter filter);

// The part must lie inside the image.
Image crop(const Image& image, int left, int top, int width, int height);

}  // namespace reprise
