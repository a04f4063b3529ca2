#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "formats/json_field.h"
#include "program/step.h"

// What a request asks of MiniMax-H3, and where each row of the denoiser's sequence stands in it.
namespace reprise::video {

inline constexpr int kFrameRate = 24;
inline constexpr int kSoundChannels = 2;
inline constexpr int kMaxSide = 4096;

// The keys and their defaults are those of diffusers. The last is what --seed sets.
inline constexpr std::array<std::string_view, 6> kClipKeys = {
    "height", "width", "num_frames", "num_inference_steps", "seed", "sampling_seed"};
struct Clip {
  int height = 768;
  int width = 1344;
  int frames = 124;  // always 17 n + 5
  int levels = 50;   // of noise, the last being none
  std::optional<uint64_t> seed;

  int steps() const { return levels - 1; }
  int latentFrames() const;
  int audioFrames() const;
};

// `clip`, with what `fields` says in its place. Other keys are left alone.
Clip readClip(const JsonField& fields, Clip clip = {});

// Throws unless both sides are multiples of `multiple`, and nothing is larger than in `most`.
void checkClip(const Clip& clip, int multiple, const Clip& most);

using Position = std::array<float, kRotaryAxes>;

// The rows are the text, each channel's audio latents, and then the patches by frame, line and column.
struct Sequence {
  int textRows = 0;
  int audioFrames = 0;
  int frames = 0;
  int lines = 0;
  int columns = 0;

  int firstAudioRow() const { return textRows; }
  int firstVideoRow() const { return textRows + kSoundChannels * audioFrames; }
  int rows() const { return firstVideoRow() + frames * lines * columns; }
  // In time, height and width.
  Position positionOf(int row) const;
};

// `patchSide` is in pixels.
Sequence sequenceOf(const Clip& clip, int patchSide, int textRows);

// As Builder::rotate takes them: the cosines for each axis and frequency, and then the sines.
void writeAngles(const Position& position, std::span<const float> frequencies, std::span<float> angles);

}  // namespace reprise::video
