#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "reprise/media.h"

struct soxr;

namespace reprise {

inline constexpr int kMinSampleRate = 1'000;
inline constexpr int kMaxSampleRate = 768'000;

// Changes the rate of a stream of samples. However the stream is cut, it gives the bits of resample(). Equal rates
// copy. Only the constructor allocates.
class Resampler {
 public:
  Resampler(int fromRate, int toRate);

  struct Progress {
    size_t read = 0;
    size_t written = 0;
  };

  // Reads all of `in`, unless `out` fills first. The output lags by some tens of milliseconds.
  Progress process(std::span<const float> in, std::span<float> out);

  // After the last input, writes what lags. Call it until it returns 0.
  size_t drain(std::span<float> out);

 private:
  Progress convert(const float* in, size_t count, std::span<float> out);

  int fromRate_;
  int toRate_;
  std::unique_ptr<soxr, void (*)(soxr*)> converter_;
  size_t leadIn_ = 0;  // output that stems from the constructor's silence, still to be dropped
  Progress stream_;    // without the silence at either end
};

Audio resample(Audio audio, int sampleRate);

}  // namespace reprise
