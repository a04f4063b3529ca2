#pragma once

#include <vector>

#include "models/sound/signal.h"

namespace reprise {

// The decoder of MiniMax-H3's audio autoencoder, for one channel of sound. A row goes in as the denoiser leaves it, and
// comes out as its samples, not yet clamped.
struct AudioDecoder {
  int sampleRate = 0;
  SignalProgram signal;
};

// From the files in audio_vae. It reads no matrix, and nothing of the encoder.
AudioDecoder buildAudioDecoder(const Checkpoint& checkpoint, Precision precision);

// One of BigVGAN's residual blocks with anti-aliased activations.
Signal ampBlock(Signal x, const Weights& block, int taps, const std::vector<int>& dilations);

}  // namespace reprise
