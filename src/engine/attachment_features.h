#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "cache/block_hash.h"
#include "engine/attachments.h"
#include "program/backend.h"
#include "reprise/metrics.h"

namespace reprise {

class AudioEncoder;

template <class Encoder>
struct BoundEncoder {
  std::shared_ptr<const Encoder> encoder;
  std::unique_ptr<Executable> executable;
  StepInputs inputs;
  BlockHash key;  // names all that features depend on, beside the attachment and the back end
};

// Runs the encoders, a piece at a time. It keeps the latest features, up to those of one large image, so that none is
// encoded again where a chunk, a hit or a pre-emption ends inside it, or where other text comes before it.
// But for `digestOf`, only the engine's thread calls it.
class AttachmentFeatures {
 public:
  // At least one is there.
  AttachmentFeatures(std::optional<BoundEncoder<VisionEncoder>> vision,
                     std::optional<BoundEncoder<AudioEncoder>> audio);

  // The most that it keeps. Either may be null.
  static uint64_t keptBytes(const VisionEncoder* vision, const AudioEncoder* audio);

  BlockHash digestOf(const Attachment& attachment) const {
    return derivedHash(attachment.digest, attachment.isClip() ? audio_->key : vision_->key);
  }

  // A row for each of the run's tokens, valid until the next call. Only calls with equal scopes share their work.
  ValueRows of(const AttachmentRun& run, const BlockHash& scope, MultimodalMetrics& metrics);

 private:
  struct Kept {
    BlockHash attachment;
    int piece = 0;
    std::vector<float> rows;
  };

  void makeRoom(size_t floats);
  ValueRows encodeImage(const AttachmentRun& run, const BlockHash& image, MultimodalMetrics& metrics);
  ValueRows encodeClip(const AttachmentRun& run, MultimodalMetrics& metrics);

  std::optional<BoundEncoder<VisionEncoder>> vision_;
  std::optional<BoundEncoder<AudioEncoder>> audio_;
  int width_;
  uint64_t mostKept_;
  std::deque<Kept> kept_;  // the oldest first

  // The image that is being encoded.
  BlockHash current_;
  std::shared_ptr<const ImagePieces> pieces_;
};

}  // namespace reprise
