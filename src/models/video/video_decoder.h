#pragma once

#include <filesystem>
#include <vector>

#include "program/precision.h"
#include "program/program.h"

namespace reprise::video {

// The autoencoder made 5 latent frames of each 17 frames: the first of one frame, and the others of four.
inline constexpr int kChunkFrames = 17;
inline constexpr int kChunkLatents = 5;
inline constexpr int kFramesPerLatent = 4;
// A clip ends with the first two latent frames of a further chunk, which are five frames.
inline constexpr int kTailLatents = 2;
inline constexpr int kTailFrames = 5;

// The decoder of MiniMax-H3's video autoencoder: a transformer that turns each latent into a box of pixels.
struct VideoDecoder {
  static constexpr InputId kLatent{0};  // as the denoiser leaves it
  static constexpr InputId kAngles{1};

  // It exposes [colour][frame][y][x] for each latent, from 0 to 1 but not clamped.
  Program program;
  int channels = 0;
  int scale = 0;                   // pixels along each side of a latent
  std::vector<float> frequencies;  // of rope, the same for each axis
  // The features of the rows that follow the latents, at position zero.
  std::vector<std::vector<float>> suffix;
};

// `folder` is the autoencoder's own.
VideoDecoder buildVideoDecoder(const std::filesystem::path& folder, Precision precision);
// VideoDecoder::scale, from the settings alone.
int readLatentScale(const std::filesystem::path& folder);

}  // namespace reprise::video
