#include "media/resample.h"

#ifdef REPRISE_WITH_CODECS
#include <soxr.h>
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "base/error.h"

namespace reprise {
namespace {

// soxr's queues grow to fit the calls that it has seen. So calls are bounded, and the constructor makes a far larger
// one first, on silence.
constexpr size_t kBlock = 1024;
constexpr size_t kLeadInSamples = 64 * kBlock;

void checkRate(int rate) {
  if (rate >= kMinSampleRate && rate <= kMaxSampleRate) return;
  fail(ErrorKind::kInvalidInput, "a sample rate of {} is not between {} and {}", rate, kMinSampleRate, kMaxSampleRate);
}

#ifdef REPRISE_WITH_CODECS
void check(soxr_error_t error) {
  if (error != nullptr) fail(ErrorKind::kInternal, "cannot resample: {}", error);
}

soxr* openConverter(int fromRate, int toRate) {
  soxr_error_t error = nullptr;
  soxr* converter = soxr_create(fromRate, toRate, 1, &error, nullptr, nullptr, nullptr);
  check(error);
  return converter;
}

void closeConverter(soxr* converter) { soxr_delete(converter); }

Resampler::Progress runConverter(soxr* converter, const float* in, size_t count, std::span<float> out) {
  Resampler::Progress progress;
  check(soxr_process(converter, in, count, &progress.read, out.data(), out.size(), &progress.written));
  return progress;
}
#else
soxr* openConverter(int fromRate, int toRate) {
  fail(ErrorKind::kUnsupported, "this build cannot resample {} Hz. Pass audio at {} Hz, or build with {}.", fromRate,
       toRate, "-DREPRISE_BUILD_MEDIA=ON");
}
void closeConverter(soxr*) {}
Resampler::Progress runConverter(soxr*, const float*, size_t, std::span<float>) { return {}; }
#endif

}  // namespace

Resampler::Resampler(int fromRate, int toRate)
    : fromRate_(fromRate), toRate_(toRate), converter_(nullptr, closeConverter) {
  checkRate(fromRate);
  checkRate(toRate);
  if (fromRate_ == toRate_) return;
  converter_.reset(openConverter(fromRate_, toRate_));
  // Whole seconds end on a sample at both rates.
  const size_t seconds = kLeadInSamples / std::max(fromRate_, toRate_) + 1;
  const std::vector<float> silence(seconds * fromRate_);
  std::vector<float> dropped(seconds * toRate_);
  leadIn_ = dropped.size() - runConverter(converter_.get(), silence.data(), silence.size(), dropped).written;
}

Resampler::Progress Resampler::convert(const float* in, size_t count, std::span<float> out) {
  count = std::min(count, kBlock);
  if (leadIn_ == 0) return runConverter(converter_.get(), in, count, out.first(std::min(out.size(), kBlock)));
  std::array<float, kBlock> dropped;
  const Progress progress =
      runConverter(converter_.get(), in, count, std::span(dropped).first(std::min(leadIn_, kBlock)));
  leadIn_ -= progress.written;
  return {.read = progress.read};
}

Resampler::Progress Resampler::process(std::span<const float> in, std::span<float> out) {
  if (converter_ == nullptr) {
    const size_t count = std::min(in.size(), out.size());
    std::copy_n(in.begin(), count, out.begin());
    return {count, count};
  }
  Progress total;
  while (total.read < in.size() && total.written < out.size()) {
    const Progress step = convert(&in[total.read], in.size() - total.read, out.subspan(total.written));
    total.read += step.read;
    total.written += step.written;
  }
  stream_.read += total.read;
  stream_.written += total.written;
  return total;
}

// soxr would end a stream with silence too, but in pieces so large that its queues grow.
size_t Resampler::drain(std::span<float> out) {
  static constexpr std::array<float, kBlock> kSilence{};
  if (converter_ == nullptr) return 0;
  const uint64_t length = (uint64_t{stream_.read} * toRate_ + fromRate_ / 2) / fromRate_;
  out = out.first(std::min<uint64_t>(out.size(), length - std::min<uint64_t>(stream_.written, length)));
  size_t count = 0;
  while (count == 0 && !out.empty()) count = convert(kSilence.data(), kBlock, out).written;
  stream_.written += count;
  return count;
}

Audio resample(Audio audio, int sampleRate) {
  if (audio.sampleRate == sampleRate) return audio;
  Resampler resampler(audio.sampleRate, sampleRate);
  Audio result{.sampleRate = sampleRate};
  result.samples.resize(static_cast<uint64_t>(audio.samples.size()) * sampleRate / audio.sampleRate + 2);
  size_t count = resampler.process(audio.samples, result.samples).written;
  while (const size_t more = resampler.drain(std::span(result.samples).subspan(count))) count += more;
  result.samples.resize(count);
  return result;
}

}  // namespace reprise
