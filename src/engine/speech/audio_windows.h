#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "media/mel.h"

namespace reprise {

// A window that moves along a recording, and its features. Of audio that is pushed, it keeps one window's worth.
// Nothing allocates after construction.
class AudioWindows {
 public:
  AudioWindows(int melBins, int windowFrames);

  // Starts another recording. The three after it are those of Transcription.
  void reset();
  void setAudio(std::span<const float> samples);
  size_t push(std::span<const float> samples);
  void endAudio() { ended_ = true; }

  double seconds() const { return static_cast<double>(received()) / LogMel::kSampleRate; }
  bool exhausted() const { return ended_ && firstFrame_ >= received() / LogMel::kHop; }
  // Whether all audio of the current window is there. What follows needs that.
  bool ready() const;

  // Whether the recording takes more than one window.
  bool isLong() const { return received() / LogMel::kHop > windowFrames_; }
  int64_t firstFrame() const { return firstFrame_; }
  // Fewer than a window's at the end. As in transformers, a short recording is padded with silence to fill one.
  int frames() const;
  bool isSilent() const;

  // Features are relative to the recording's loudest moment. This searches one more window of a long recording for it,
  // with `rows` as scratch, or returns false. Audio that is pushed makes do with the loudest moment so far.
  bool scanForPeak(std::span<float> rows);
  // Fills a window's frames.
  void features(std::span<float> rows);
  // Whether nothing stands out in those features, as in hiss or hum.
  bool isSteady(std::span<const float> rows) const;

  void moveOn(int frames);

 private:
  int64_t received() const { return firstSample_ + std::ssize(samples_); }
  int framesFrom(int64_t first) const;
  std::span<float> measure(int64_t first, std::span<float> rows);

  LogMel mel_;
  int melBins_;
  int windowFrames_;
  std::vector<float> pushed_;
  std::span<const float> samples_;  // the start of `pushed_`, or the caller's
  int64_t firstSample_ = 0;
  bool borrowed_ = false;
  bool ended_ = false;
  int64_t firstFrame_ = 0;
  int64_t scannedFrames_ = 0;
  float peak_ = 0;
};

}  // namespace reprise
