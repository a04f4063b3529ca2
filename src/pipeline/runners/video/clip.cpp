#include "pipeline/runners/video/clip.h"

#include <cmath>

#include "base/error.h"
#include "base/numbers.h"
#include "models/video/video_decoder.h"
#include "pipeline/fields.h"

namespace reprise::video {
namespace {

constexpr int kAudioLatentRate = 40;
// The unit of the time axis is one audio latent.
constexpr double kTicksPerFrame = double{kAudioLatentRate} / kFrameRate;
// The model was trained on 5 to 15 seconds. These are the counts that round up into that range.
constexpr int kFewestFrames = 108;
constexpr int kMostFrames = 345;
constexpr int kMostLevels = 1000;

// A canvas of any shape has the area of a square of this side, and is centred on it.
float placeAlong(int index, int count, int otherCount) {
  constexpr double kSide = 32;
  const double length = count / std::sqrt(static_cast<double>(count) * otherCount);
  return static_cast<float>(((1 - length) / 2 + length * index / count) * kSide);
}

int firstFrameOf(int latentFrame) {
  const int inChunk = latentFrame % kChunkLatents;
  return latentFrame / kChunkLatents * kChunkFrames + (inChunk == 0 ? 0 : 1 + (inChunk - 1) * kFramesPerLatent);
}

}  // namespace

int Clip::latentFrames() const { return frames / kChunkFrames * kChunkLatents + kTailLatents; }

int Clip::audioFrames() const { return static_cast<int>(std::lround(frames * kTicksPerFrame)); }

Clip readClip(const JsonField& fields, Clip clip) {
  if (fields["height"].given() != fields["width"].given()) {
    fail(ErrorKind::kInvalidInput, "{} has only one of height and width. Give both.", fields.path());
  }
  clip.height = pipeline::readWhole(fields["height"], 1, kMaxSide, clip.height);
  clip.width = pipeline::readWhole(fields["width"], 1, kMaxSide, clip.width);
  const int frames = pipeline::readWhole(fields["num_frames"], kFewestFrames, kMostFrames, clip.frames);
  clip.frames = roundUp(frames - kTailFrames, kChunkFrames) + kTailFrames;
  clip.levels = pipeline::readWhole(fields["num_inference_steps"], 2, kMostLevels, clip.levels);
  for (const char* key : {"seed", "sampling_seed"}) {
    if (fields[key].given()) clip.seed = fields[key].as<uint64_t>();
  }
  return clip;
}

void checkClip(const Clip& clip, int multiple, const Clip& most) {
  if (clip.height % multiple != 0 || clip.width % multiple != 0) {
    fail(ErrorKind::kInvalidInput, "width and height are {} and {}, but must be multiples of {}, such as {} and {}.",
         clip.width, clip.height, multiple, roundUp(clip.width, multiple), roundUp(clip.height, multiple));
  }
  const auto limit = [](std::string_view key, int value, int loaded) {
    if (value <= loaded) return;
    fail(ErrorKind::kCapacity, "{} is {}, but the stage was loaded for at most {}. Raise it in the stage's config.",
         key, value, loaded);
  };
  limit("height", clip.height, most.height);
  limit("width", clip.width, most.width);
  limit("num_frames", clip.frames, most.frames);
  limit("num_inference_steps", clip.levels, most.levels);
}

Sequence sequenceOf(const Clip& clip, int patchSide, int textRows) {
  return {textRows, clip.audioFrames(), clip.latentFrames(), clip.height / patchSide, clip.width / patchSide};
}

// Time goes on from the end of the text. The left channel stands at the picture's left edge, and the right at its
// right.
Position Sequence::positionOf(int row) const {
  if (row < textRows) return {static_cast<float>(row), 0, 0};
  if (row < firstVideoRow()) {
    const int index = row - firstAudioRow();
    const int column = index < audioFrames ? 0 : columns - 1;
    return {static_cast<float>(textRows + index % audioFrames), 0, placeAlong(column, columns, lines)};
  }
  const int index = row - firstVideoRow();
  return {static_cast<float>(textRows + firstFrameOf(index / (lines * columns)) * kTicksPerFrame),
          placeAlong(index / columns % lines, lines, columns), placeAlong(index % columns, columns, lines)};
}

void writeAngles(const Position& position, std::span<const float> frequencies, std::span<float> angles) {
  size_t index = 0;
  for (const float place : position) {
    for (const float frequency : frequencies) {
      angles[index] = std::cos(place * frequency);
      angles[angles.size() / 2 + index++] = std::sin(place * frequency);
    }
  }
}

}  // namespace reprise::video
