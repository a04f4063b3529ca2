#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace reprise {

// Whisper's features of 16 kHz audio: a Hann window of 25 ms every 10 ms, its power spectrum, and Slaney's mel filters.
class LogMel {
 public:
  static constexpr int kSampleRate = 16000;
  static constexpr int kHop = 160;    // samples from one frame to the next
  static constexpr int kReach = 200;  // samples that a frame reads on either side of its centre

  // Samples, then zeros up to `length`, and beyond both ends their mirror image. What is not finite counts as 0.
  struct Signal {
    std::span<const float> samples;
    int64_t length = 0;  // more than kReach
  };

  explicit LogMel(int bins);
  ~LogMel();

  // Fills `rows` with the log10 of each bin's power, for frames from the one centred on sample `centre`, and returns
  // the highest. It allocates nothing.
  float compute(Signal signal, int64_t centre, std::span<float> rows) const;

  // Cuts off what lies 80 dB under `peak`, and scales the rest as the model reads it.
  static void normalize(std::span<float> rows, float peak);

 private:
  struct Tables;
  std::unique_ptr<const Tables> tables_;
};

}  // namespace reprise
