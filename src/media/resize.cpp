#include "media/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numbers>
#include <span>
#include <vector>

namespace reprise {
namespace {

constexpr size_t kChannels = 3;
// Both passes blend whole runs of this many bytes, which the compiler turns into vector code.
constexpr size_t kBandRows = 16;
constexpr size_t kRun = kBandRows * kChannels;

double triangle(double x) { return std::max(0.0, 1 - std::abs(x)); }

double cubic(double x) {
  constexpr double kA = -0.5;
  x = std::abs(x);
  if (x < 1) return ((kA + 2) * x - (kA + 3)) * x * x + 1;
  return x < 2 ? ((kA * x - 5 * kA) * x + 8 * kA) * x - 4 * kA : 0;
}

double sinc(double x) { return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x); }

double lanczos(double x) { return std::abs(x) < 3 ? sinc(x) * sinc(x / 3) : 0; }

struct Kernel {
  double (*weight)(double distance);
  double radius;
};
constexpr std::array<Kernel, 3> kKernels = {{{triangle, 1}, {cubic, 2}, {lanczos, 3}}};  // by ResizeFilter

// Which lines of pixels each new line is made of, along one axis.
class Taps {
 public:
  Taps(int from, int to, ResizeFilter filter) {
    const Kernel& kernel = kKernels[static_cast<size_t>(filter)];
    const double scale = static_cast<double>(from) / to;
    const double stretch = std::max(scale, 1.0);
    std::vector<double> exact;
    for (int line = 0; line < to; ++line) {
      const double center = scale * (line + 0.5);
      const int first = static_cast<int>(std::max(std::floor(center - kernel.radius * stretch + 0.5), 0.0));
      const int end = static_cast<int>(std::min<double>(std::floor(center + kernel.radius * stretch + 0.5), from));
      lines_.push_back({static_cast<size_t>(first), exact.size(), static_cast<size_t>(end - first)});
      double sum = 0;
      for (int tap = first; tap < end; ++tap) {
        sum += exact.emplace_back(kernel.weight((tap - center + 0.5) * (1 / stretch)));
      }
      for (double& weight : std::span(exact).last(end - first)) weight /= sum;
    }
    // As many bits as let the largest weight fit in 16, and a sum in 32.
    const double largest = std::ranges::max(exact);
    while (bits_ < 22 && std::lround(std::ldexp(largest, bits_ + 1)) <= INT16_MAX) ++bits_;
    weights_.reserve(exact.size());
    for (const double weight : exact) weights_.push_back(static_cast<int16_t>(std::lround(std::ldexp(weight, bits_))));
  }

  // One run of a new line, from old lines that start `stride` bytes apart.
  template <size_t kBytes>
  void blend(size_t line, const uint8_t* from, size_t stride, uint8_t* to) const {
    const auto [first, firstWeight, count] = lines_[line];
    const int bits = bits_;
    std::array<int32_t, kBytes> sums;
    sums.fill(1 << (bits - 1));
    from += first * stride;
    for (const int16_t weight : std::span(weights_).subspan(firstWeight, count)) {
      for (size_t at = 0; at < kBytes; ++at) sums[at] += weight * static_cast<int16_t>(from[at]);
      from += stride;
    }
    for (size_t at = 0; at < kBytes; ++at) to[at] = static_cast<uint8_t>(std::min(std::max(sums[at] >> bits, 0), 255));
  }

 private:
  struct Line {
    size_t first;
    size_t firstWeight;
    size_t count;
  };
  std::vector<Line> lines_;
  std::vector<int16_t> weights_;
  int bits_ = 0;
};

size_t rowBytes(const Image& image) { return kChannels * image.width; }

Image blank(int width, int height) { return {width, height, std::vector<uint8_t>(kChannels * width * height)}; }

// Each band of rows is turned on its side, so that a column is one run.
Image withWidth(const Image& image, int width, ResizeFilter filter) {
  const Taps taps(image.width, width, filter);
  Image result = blank(width, image.height);
  std::vector<uint8_t> band(kRun * image.width);
  std::array<uint8_t, kRun> column;
  const size_t fromStride = rowBytes(image);
  const size_t toStride = rowBytes(result);
  for (size_t top = 0; top < static_cast<size_t>(image.height); top += kBandRows) {
    const size_t rows = std::min(kBandRows, image.height - top);
    const uint8_t* from = &image.rgb[top * fromStride];
    for (uint8_t* run = band.data(); run != band.data() + band.size(); run += kRun, from += kChannels) {
      for (size_t row = 0; row < rows; ++row) std::memcpy(run + row * kChannels, from + row * fromStride, kChannels);
    }
    uint8_t* to = &result.rgb[top * toStride];
    for (int x = 0; x < width; ++x, to += kChannels) {
      taps.blend<kRun>(x, band.data(), kRun, column.data());
      for (size_t row = 0; row < rows; ++row) std::memcpy(to + row * toStride, &column[row * kChannels], kChannels);
    }
  }
  return result;
}

Image withHeight(const Image& image, int height, ResizeFilter filter) {
  const Taps taps(image.height, height, filter);
  Image result = blank(image.width, height);
  const size_t stride = rowBytes(image);
  for (int y = 0; y < height; ++y) {
    uint8_t* to = &result.rgb[y * stride];
    size_t at = 0;
    for (; at + kRun <= stride; at += kRun) taps.blend<kRun>(y, &image.rgb[at], stride, to + at);
    for (; at < stride; ++at) taps.blend<1>(y, &image.rgb[at], stride, to + at);
  }
  return result;
}

}  // namespace

Image resize(const Image& image, int width, int height, ResizeFilter filter) {
  if (width == image.width) return height == image.height ? image : withHeight(image, height, filter);
  if (height == image.height) return withWidth(image, width, filter);
  // The order shows in the rounding, so it changes only where widening a tall sliver first would exhaust memory.
  constexpr int64_t kMaxPixelsBetween = int64_t{1} << 25;
  if (width > image.width && int64_t{width} * image.height > kMaxPixelsBetween) {
    return withWidth(withHeight(image, height, filter), width, filter);
  }
  return withHeight(withWidth(image, width, filter), height, filter);
}

Image crop(const Image& image, int left, int top, int width, int height) {
  Image part = blank(width, height);
  for (int y = 0; y < height; ++y) {
    std::copy_n(&image.rgb[(top + y) * rowBytes(image) + left * kChannels], rowBytes(part),
                &part.rgb[y * rowBytes(part)]);
  }
  return part;
}

}  // namespace reprise
