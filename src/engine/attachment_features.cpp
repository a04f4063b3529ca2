#include "engine/attachment_features.h"

#include <algorithm>
#include <utility>

#include "base/stopwatch.h"
#include "models/omni/audio_encoder.h"

namespace reprise {
namespace {

int featureWidthOf(const VisionEncoder* vision, const AudioEncoder* audio) {
  if (vision != nullptr) return vision->facts().depth * vision->facts().width;
  return audio != nullptr ? audio->facts().width : 0;
}

template <class Encoder>
const Encoder* encoderOf(const std::optional<BoundEncoder<Encoder>>& bound) {
  return bound ? bound->encoder.get() : nullptr;
}

}  // namespace

AttachmentFeatures::AttachmentFeatures(std::optional<BoundEncoder<VisionEncoder>> vision,
                                       std::optional<BoundEncoder<AudioEncoder>> audio)
    : vision_(std::move(vision)),
      audio_(std::move(audio)),
      width_(featureWidthOf(encoderOf(vision_), encoderOf(audio_))),
      mostKept_(keptBytes(encoderOf(vision_), encoderOf(audio_))) {}

uint64_t AttachmentFeatures::keptBytes(const VisionEncoder* vision, const AudioEncoder* audio) {
  const int tokens =
      std::max(vision != nullptr ? vision->facts().maxTokens : 0, audio != nullptr ? audio->facts().pieceTokens : 0);
  return sizeof(float) * featureWidthOf(vision, audio) * tokens;
}

ValueRows AttachmentFeatures::of(const AttachmentRun& run, const BlockHash& scope, MultimodalMetrics& metrics) {
  const BlockHash name = derivedHash(run.attachment->digest, scope);
  const auto found =
      std::ranges::find_if(kept_, [&](const Kept& kept) { return kept.attachment == name && kept.piece == run.piece; });
  if (found != kept_.end()) return {found->rows.data(), width_, width_};

  const size_t floats = static_cast<size_t>(run.count) * width_;
  makeRoom(floats);
  const ValueRows features = run.attachment->isClip() ? encodeClip(run, metrics) : encodeImage(run, name, metrics);
  // A clip has nothing to add to the first layers, so the rest of its rows stays zero.
  std::vector<float> rows(floats);
  for (int row = 0; row < run.count; ++row) std::ranges::copy(features[row], &rows[static_cast<size_t>(row) * width_]);
  kept_.push_back({name, run.piece, std::move(rows)});
  return {kept_.back().rows.data(), width_, width_};
}

void AttachmentFeatures::makeRoom(size_t floats) {
  for (const Kept& kept : kept_) floats += kept.rows.size();
  for (; !kept_.empty() && floats * sizeof(float) > mostKept_; kept_.pop_front()) floats -= kept_.front().rows.size();
}

ValueRows AttachmentFeatures::encodeImage(const AttachmentRun& run, const BlockHash& image,
                                          MultimodalMetrics& metrics) {
  const Stopwatch stopwatch;
  if (!pieces_ || current_ != image) {
    pieces_.reset();
    pieces_ = run.attachment->pieces();
    current_ = image;
    ++metrics.encodedImages;
  }
  vision_->encoder->feed(pieces_->at(run.piece), vision_->inputs);
  vision_->executable->step(vision_->inputs);
  if (run.endsAttachment()) pieces_.reset();
  const ValueRows features = vision_->executable->exposed(VisionEncoder::kFeatures);
  metrics.imageSeconds += stopwatch.seconds();
  return features;
}

ValueRows AttachmentFeatures::encodeClip(const AttachmentRun& run, MultimodalMetrics& metrics) {
  const Stopwatch stopwatch;
  audio_->encoder->feed(run.attachment->frames, run.piece, audio_->inputs);
  audio_->executable->step(audio_->inputs);
  const ValueRows features = audio_->executable->exposed(AudioEncoder::kFeatures);
  metrics.audioSeconds += stopwatch.seconds();
  return features;
}

}  // namespace reprise
