#include "media/mel.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <numbers>
#include <utility>
#include <vector>

namespace reprise {
namespace {

constexpr int kLength = 2 * LogMel::kReach;
// Pairs of real samples are transformed as one complex number.
constexpr int kPoints = kLength / 2;
constexpr float kLeastPower = 1e-10F;
constexpr float kLeastLog = -10;
// Far above full scale, and low enough that no power overflows.
constexpr float kLoudest = 1e6F;

// Each lane holds another frame, so the transform is scalar code that needs no shuffle.
constexpr int kLanes = 4;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));

struct Complex {
  Lanes re{};
  Lanes im{};
};
Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
Complex operator*(Complex a, std::complex<float> b) {
  return {a.re * b.real() - a.im * b.imag(), a.re * b.imag() + a.im * b.real()};
}

using Points = std::array<Complex, kPoints>;
using Power = std::array<Lanes, kPoints + 1>;
using Roots = std::array<std::complex<float>, kLength>;  // exp(-2 pi i k / kLength)

// One pass of Stockham's transform, over `stride` interleaved sequences.
template <int kRadix>
void butterflies(const Points& in, int stride, const Roots& roots, Points& out) {
  const int count = kPoints / (stride * kRadix);
  for (int p = 0; p < count; ++p) {
    for (int k = 0; k < kRadix; ++k) {
      std::array<std::complex<float>, kRadix> factors;
      for (int j = 0; j < kRadix; ++j) factors[j] = roots[2 * stride * k * (p + count * j) % kLength];
      for (int q = 0; q < stride; ++q) {
        Complex sum;
        for (int j = 0; j < kRadix; ++j) sum = sum + in[q + stride * (p + count * j)] * factors[j];
        out[q + stride * (kRadix * p + k)] = sum;
      }
    }
  }
}

void powerSpectrum(Points& points, const Roots& roots, Power& power) {
  Points other;
  butterflies<2>(points, 1, roots, other);
  butterflies<4>(other, 2, roots, points);
  butterflies<5>(points, 8, roots, other);
  butterflies<5>(other, 40, roots, points);
  for (int k = 0; k <= kPoints; ++k) {
    const Complex& a = points[k % kPoints];
    const Complex& b = points[(kPoints - k) % kPoints];
    const Complex even = {a.re + b.re, a.im - b.im};
    const Complex odd = {a.im + b.im, b.re - a.re};
    const Complex twice = even + odd * roots[k];
    power[k] = (twice.re * twice.re + twice.im * twice.im) * 0.25F;
  }
}

float sampleAt(const LogMel::Signal& signal, int64_t index) {
  index = std::abs(index);
  if (index >= signal.length) index = 2 * (signal.length - 1) - index;
  const float sample = index >= 0 && index < std::ssize(signal.samples) ? signal.samples[index] : 0;
  return std::abs(sample) <= kLoudest ? sample : 0;
}

struct Filter {
  int first = 0;
  std::vector<float> weights;
};

// Slaney's scale is linear up to 1 kHz, and then logarithmic.
std::vector<Filter> melFilters(int bins) {
  constexpr double kBendHertz = 1000;
  constexpr double kBendMel = 15;
  const double logPerMel = std::log(6.4) / 27;
  const double highest = kBendMel + std::log(LogMel::kSampleRate / 2.0 / kBendHertz) / logPerMel;
  const auto edge = [&](int index) {
    const double mel = highest * index / (bins + 1);
    return kBendHertz * (mel < kBendMel ? mel / kBendMel : std::exp(logPerMel * (mel - kBendMel)));
  };
  std::vector<Filter> filters(bins);
  for (int bin = 0; bin < bins; ++bin) {
    const double low = edge(bin);
    const double middle = edge(bin + 1);
    const double high = edge(bin + 2);
    for (int k = 0; k <= kPoints; ++k) {
      const double hertz = static_cast<double>(k) * LogMel::kSampleRate / kLength;
      const double height = std::min((hertz - low) / (middle - low), (high - hertz) / (high - middle));
      if (height <= 0) continue;
      if (filters[bin].weights.empty()) filters[bin].first = k;
      filters[bin].weights.push_back(static_cast<float>(height * 2 / (high - low)));
    }
  }
  return filters;
}

}  // namespace

struct LogMel::Tables {
  Roots roots;
  std::array<float, kLength> window;
  std::vector<Filter> filters;
};

LogMel::LogMel(int bins) {
  auto tables = std::make_unique<Tables>();
  for (int k = 0; k < kLength; ++k) {
    const std::complex<double> root = std::polar(1.0, -2 * std::numbers::pi * k / kLength);
    tables->roots[k] = std::complex<float>(root);
    tables->window[k] = static_cast<float>((1 - root.real()) / 2);
  }
  tables->filters = melFilters(bins);
  tables_ = std::move(tables);
}

LogMel::~LogMel() = default;

float LogMel::compute(Signal signal, int64_t centre, std::span<float> rows) const {
  const auto& [roots, window, filters] = *tables_;
  const int64_t bins = std::ssize(filters);
  const int64_t frames = std::ssize(rows) / bins;
  float peak = kLeastLog;
  Points points;
  Power power;
  for (int64_t first = 0; first < frames; first += kLanes) {
    const int64_t lanes = std::min<int64_t>(kLanes, frames - first);
    const int64_t start = centre + first * kHop - kReach;
    // A short clip is mostly padding, whose mirror image is padding too.
    if (start > std::ssize(signal.samples) && std::ssize(signal.samples) + kLength < signal.length) {
      std::ranges::fill(rows.subspan(first * bins), kLeastLog);
      break;
    }
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      for (int i = 0; i < kLength; i += 2) {
        points[i / 2].re[lane] = sampleAt(signal, start + lane * kHop + i) * window[i];
        points[i / 2].im[lane] = sampleAt(signal, start + lane * kHop + i + 1) * window[i + 1];
      }
    }
    powerSpectrum(points, roots, power);
    for (int64_t bin = 0; bin < bins; ++bin) {
      Lanes sum{};
      int k = filters[bin].first;
      for (const float weight : filters[bin].weights) sum += power[k++] * weight;
      for (int64_t lane = 0; lane < lanes; ++lane) {
        const float value = sum[lane] > kLeastPower ? std::log(sum[lane]) * std::numbers::log10e_v<float> : kLeastLog;
        rows[(first + lane) * bins + bin] = value;
        peak = std::max(peak, value);
      }
    }
  }
  return peak;
}

void LogMel::normalize(std::span<float> rows, float peak) {
  for (float& value : rows) value = (std::max(value, peak - 8) + 4) / 4;
}

}  // namespace reprise
