#include "engine/speech/audio_windows.h"

#include <algorithm>
#include <limits>

namespace reprise {
namespace {

constexpr int64_t kHop = LogMel::kHop;
// From peak to peak: 60 dB under full scale.
constexpr float kFaintest = 2e-3F;

}  // namespace

AudioWindows::AudioWindows(int melBins, int windowFrames)
    : mel_(melBins), melBins_(melBins), windowFrames_(windowFrames), pushed_(windowFrames * kHop + 2 * LogMel::kReach) {
  reset();
}

void AudioWindows::reset() {
  samples_ = {};
  firstSample_ = firstFrame_ = scannedFrames_ = 0;
  borrowed_ = ended_ = false;
  peak_ = std::numeric_limits<float>::lowest();
}

void AudioWindows::setAudio(std::span<const float> samples) {
  reset();
  samples_ = samples;
  borrowed_ = ended_ = true;
}

size_t AudioWindows::push(std::span<const float> samples) {
  const size_t count = ended_ ? 0 : std::min(samples.size(), pushed_.size() - samples_.size());
  if (count == 0) return 0;
  std::ranges::copy(samples.first(count), pushed_.begin() + std::ssize(samples_));
  samples_ = std::span(pushed_).first(samples_.size() + count);
  return count;
}

bool AudioWindows::ready() const {
  return ended_ || received() >= (firstFrame_ + windowFrames_) * kHop + LogMel::kReach;
}

int AudioWindows::framesFrom(int64_t first) const {
  return static_cast<int>(
      std::min<int64_t>(std::max<int64_t>(received() / kHop, windowFrames_) - first, windowFrames_));
}

int AudioWindows::frames() const { return framesFrom(firstFrame_); }

bool AudioWindows::isSilent() const {
  const std::span<const float> rest = samples_.subspan(firstFrame_ * kHop - firstSample_);
  float low = std::numeric_limits<float>::max();
  float high = std::numeric_limits<float>::lowest();
  for (const float sample : rest.first(std::min(std::ssize(rest), windowFrames_ * kHop))) {
    low = std::min(low, sample);
    high = std::max(high, sample);
    if (high - low >= kFaintest) return false;
  }
  return true;
}

std::span<float> AudioWindows::measure(int64_t first, std::span<float> rows) {
  rows = rows.first(static_cast<size_t>(framesFrom(first)) * melBins_);
  const LogMel::Signal signal{samples_, std::max(received(), windowFrames_ * kHop) - firstSample_};
  peak_ = std::max(peak_, mel_.compute(signal, first * kHop - firstSample_, rows));
  return rows;
}

bool AudioWindows::scanForPeak(std::span<float> rows) {
  // The current window is searched as its features are made.
  scannedFrames_ = std::max(scannedFrames_, firstFrame_ + windowFrames_);
  if (!borrowed_ || !isLong() || framesFrom(scannedFrames_) <= 0) return false;
  measure(scannedFrames_, rows);
  scannedFrames_ += windowFrames_;
  return true;
}

void AudioWindows::features(std::span<float> rows) {
  const std::span<float> heard = measure(firstFrame_, rows);
  LogMel::normalize(heard, peak_);
  std::ranges::fill(rows.subspan(heard.size()), 0.0F);
}

bool AudioWindows::isSteady(std::span<const float> rows) const {
  // Over a tenth of a second and ten bins, noise varies by about 1 dB. A feature's unit is 40 dB.
  constexpr int kPatch = 10;
  constexpr float kStandsOut = 6.0F / 40;
  // The frames at either end see a cut.
  constexpr int kEdge = 2;
  const int64_t patches = (std::min<int64_t>(frames(), received() / kHop - firstFrame_) - 2 * kEdge) / kPatch;
  for (int bin = 0; patches > 0 && bin + kPatch <= melBins_; bin += kPatch) {
    float highest = std::numeric_limits<float>::lowest();
    float total = 0;
    for (int64_t patch = 0; patch < patches; ++patch) {
      float sum = 0;
      for (int frame = 0; frame < kPatch; ++frame) {
        for (const float value : rows.subspan((kEdge + patch * kPatch + frame) * melBins_ + bin, kPatch)) sum += value;
      }
      highest = std::max(highest, sum);
      total += sum;
    }
    if (highest - total / static_cast<float>(patches) > kStandsOut * kPatch * kPatch) return false;
  }
  return true;
}

void AudioWindows::moveOn(int frames) {
  firstFrame_ += frames;
  const int64_t dropped = std::min(firstFrame_ * kHop - LogMel::kReach, received()) - firstSample_;
  if (borrowed_ || dropped <= 0) return;
  std::ranges::copy(samples_.subspan(dropped), pushed_.begin());
  samples_ = samples_.first(samples_.size() - dropped);
  firstSample_ += dropped;
}

}  // namespace reprise
