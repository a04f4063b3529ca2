#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "program/builder.h"

namespace reprise::video {

// What a row of the denoiser's one sequence holds. It is also that row's token, by which it finds its modulation.
enum class Modality : int32_t { kVideo, kText, kAudio };
inline constexpr int kModalities = 3;

// A projection of the embedded timestep. It gives part of one modality's row of the modulation table.
struct Modulation {
  LinearWeights weights;
  Modality modality = Modality::kVideo;
  int first = 0;  // channel of the table
};

// MiniMax-H3's transformer, cut where its parts run at different times.
struct Denoiser {
  // The inputs of `blocks`. A row's patch or audio latent is zero unless it is of that modality.
  static constexpr InputId kStart{0};  // the refined text, or else `videoBias` or `audioBias`
  static constexpr InputId kPatch{1};  // [channel][y][x]
  static constexpr InputId kAudio{2};
  static constexpr InputId kAngles{3};
  // What it exposes: the velocities towards the clean patch and audio latent.
  static constexpr int kPatchVelocity = 0;
  static constexpr int kAudioVelocity = 1;

  int videoChannels = 0;
  int audioChannels = 0;
  int patch = 0;  // latents along each side
  int tableWidth = 0;
  std::vector<float> frequencies;  // of rope, the same for each axis
  std::vector<float> videoBias;
  std::vector<float> audioBias;

  // Once for each schedule: from a timestep's sinusoids to its embedding, and from that to the table.
  Program timeEmbedder;
  std::vector<Modulation> modulations;
  // Once for each request: from the text encoder's state to the text's rows.
  Program refiner;
  // For each step.
  Program blocks;
};

// `folder` is the transformer's own.
Denoiser buildDenoiser(const std::filesystem::path& folder, Precision precision);

}  // namespace reprise::video
