#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "cache/block_hash.h"
#include "engine/prompt_images.h"
#include "program/backend.h"
#include "reprise/metrics.h"

namespace reprise {

// Runs an image encoder, a piece at a time. It keeps the latest features, up to those of one large image, so that none
// is encoded again where a chunk, a hit or a pre-emption ends inside it, or where other text comes before it.
// But for `digestOf`, only the engine's thread calls it.
class ImageFeatures {
 public:
  // `key` names all that features depend on, beside the image and the back end.
  ImageFeatures(std::shared_ptr<const VisionEncoder> encoder, std::unique_ptr<Executable> executable,
                const BlockHash& key);

  // The most that it keeps.
  static uint64_t keptBytes(const VisionEncoder& encoder);

  BlockHash digestOf(const PromptImage& image) const { return derivedHash(image.digest, key_); }

  // A row for each of the run's tokens, valid until the next call. Only calls with equal scopes share their work.
  ValueRows of(const ImageRun& run, const BlockHash& scope, MultimodalMetrics& metrics);

 private:
  struct Kept {
    BlockHash image;
    int piece = 0;
    std::vector<float> rows;
  };

  void makeRoom(size_t floats);
  std::vector<float> encode(const Image& piece, int count);

  const std::shared_ptr<const VisionEncoder> encoder_;
  const std::unique_ptr<Executable> executable_;
  const BlockHash key_;
  const int width_;
  StepInputs inputs_;
  std::deque<Kept> kept_;  // the oldest first

  // The image that is being encoded.
  BlockHash current_;
  std::shared_ptr<const ImagePieces> pieces_;
};

}  // namespace reprise
