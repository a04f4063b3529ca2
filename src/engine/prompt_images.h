#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "cache/block_hash.h"
#include "models/vision/vision_encoder.h"
#include "program/step.h"

namespace reprise {

// What VisionEncoder::prepare makes of an image.
using ImagePieces = std::vector<Image>;

struct PromptImage {
  BlockHash digest;  // of its pixels and shape
  ImageLayout layout;
  // May have to decode it, so it is called only once the cache has missed.
  std::function<std::shared_ptr<const ImagePieces>()> pieces;
};

// The tokens that one step of the encoder gives the features of.
struct ImageRun {
  std::shared_ptr<const PromptImage> image;
  int piece = 0;
  int first = 0;
  int count = 0;
  int rotaryStart = 0;  // of the image's first token
  int shiftAfter = 0;   // from the positions of the text that follows to its rotary ones

  int end() const { return first + count; }
  bool endsImage() const { return piece + 1 == image->layout.steps; }
};

// Where a prompt's images lie among its tokens. Only construction allocates.
class PromptImages {
 public:
  PromptImages() = default;
  // Throws unless `tokens` hold `imageToken` just where the layouts have put it.
  PromptImages(std::span<const int32_t> tokens, int32_t imageToken,
               std::span<const std::shared_ptr<const PromptImage>> images);

  std::span<const ImageRun> runs() const { return runs_; }
  // Those that have a token at `position` or later.
  std::span<const ImageRun> runsFrom(int position) const;
  PromptImages startingBefore(int length) const;

  // From a text token's position to its rotary one.
  int shiftAt(int position) const;
  RotaryPosition rotaryPosition(int position) const;

 private:
  std::vector<ImageRun> runs_;
};

}  // namespace reprise
