#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "models/sound/signal.h"

namespace reprise {

// Qwen3-Omni's vocoder. A frame of codes is embedded, and goes through the transformer and then the signal's programs.
struct Code2Wav {
  static constexpr int kSampleRate = 24000;  // no file says it

  int quantizers = 0;  // codes in a frame
  int codebookSize = 0;
  // The transposed convolutions look ahead, so this many samples at the end of a signal are not made.
  int lostSamples = 0;
  Matrix embeddings;
  Program transformer;  // causal, with one input, one exposed value and one group of pages
  std::vector<SignalProgram> signal;

  int width() const { return static_cast<int>(embeddings.cols()); }
  // The mean of the codes' rows. `scratch` is as wide as `out`.
  void embed(std::span<const int32_t> codes, std::span<float> out, std::span<float> scratch) const;
};

// From a whole Qwen3-Omni's files. It reads no matrix.
Code2Wav buildCode2Wav(const Checkpoint& checkpoint, Precision precision);

// One of its decoder blocks, which gives `rate` times the frames, with half the channels.
Signal code2WavBlock(Signal x, const Weights& block, int rate);

}  // namespace reprise
