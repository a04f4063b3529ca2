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

// An image or a clip, whose features take the place of some of a prompt's tokens.
struct Attachment {
  BlockHash digest;     // of its pixels and shape, or its frames
  ImageLayout layout;   // a clip's has no grid
  int pieceTokens = 0;  // that one step of the encoder gives. The last may give fewer
  // An image's. It may have to decode it, so it is called only once the cache has missed.
  std::function<std::shared_ptr<const ImagePieces>()> pieces;
  std::vector<float> frames;  // a clip's, from AudioEncoder::prepare

  bool isClip() const { return !frames.empty(); }
};

using AttachmentList = std::span<const std::shared_ptr<const Attachment>>;

// The tokens that one step of an encoder gives the features of.
struct AttachmentRun {
  std::shared_ptr<const Attachment> attachment;
  int piece = 0;
  int first = 0;
  int count = 0;
  int rotaryStart = 0;  // of the attachment's first token
  int shiftAfter = 0;   // from the positions of the text that follows to its rotary ones

  int end() const { return first + count; }
  bool endsAttachment() const { return piece + 1 == attachment->layout.steps; }
};

// Where a prompt's attachments lie among its tokens. Only construction allocates.
class Attachments {
 public:
  // The tokens that stand for features. -1 where the model has no such encoder.
  struct Placeholders {
    int32_t image = -1;
    int32_t clip = -1;
  };

  Attachments() = default;
  // Throws unless `tokens` hold the placeholders just where the layouts have put them.
  Attachments(std::span<const int32_t> tokens, Placeholders placeholders, AttachmentList attachments);

  std::span<const AttachmentRun> runs() const { return runs_; }
  // Those that have a token at `position` or later.
  std::span<const AttachmentRun> runsFrom(int position) const;
  Attachments startingBefore(int length) const;
  // Without the pixels and frames, which take megabytes.
  Attachments placesAlone() const;
  int tokenCount() const;

  // From a text token's position to its rotary one.
  int shiftAt(int position) const;
  RotaryPosition rotaryPosition(int position) const;

 private:
  std::vector<AttachmentRun> runs_;
};

}  // namespace reprise
