#include "engine/image_features.h"

#include <algorithm>
#include <utility>

#include "base/stopwatch.h"

namespace reprise {

ImageFeatures::ImageFeatures(std::shared_ptr<const VisionEncoder> encoder, std::unique_ptr<Executable> executable,
                             const BlockHash& key)
    : encoder_(std::move(encoder)),
      executable_(std::move(executable)),
      key_(key),
      width_(encoder_->facts().depth * encoder_->facts().width),
      inputs_(encoder_->program(), encoder_->limits()) {}

uint64_t ImageFeatures::keptBytes(const VisionEncoder& encoder) {
  const VisionEncoder::Facts& facts = encoder.facts();
  return sizeof(float) * facts.depth * facts.width * facts.maxTokens;
}

ValueRows ImageFeatures::of(const ImageRun& run, const BlockHash& scope, MultimodalMetrics& metrics) {
  const BlockHash image = derivedHash(run.image->digest, scope);
  const auto found =
      std::ranges::find_if(kept_, [&](const Kept& kept) { return kept.image == image && kept.piece == run.piece; });
  if (found != kept_.end()) return {found->rows.data(), width_, width_};

  const Stopwatch stopwatch;
  if (!pieces_ || current_ != image) {
    pieces_.reset();
    pieces_ = run.image->pieces();
    current_ = image;
    ++metrics.encodedImages;
  }
  makeRoom(static_cast<size_t>(run.count) * width_);
  kept_.push_back({image, run.piece, encode(pieces_->at(run.piece), run.count)});
  if (run.endsImage()) pieces_.reset();
  metrics.imageSeconds += stopwatch.seconds();
  return {kept_.back().rows.data(), width_, width_};
}

void ImageFeatures::makeRoom(size_t floats) {
  for (const Kept& kept : kept_) floats += kept.rows.size();
  for (; !kept_.empty() && floats * sizeof(float) > keptBytes(*encoder_); kept_.pop_front()) {
    floats -= kept_.front().rows.size();
  }
}

std::vector<float> ImageFeatures::encode(const Image& piece, int count) {
  encoder_->feed(piece, inputs_);
  executable_->step(inputs_);
  const ValueRows features = executable_->exposed(VisionEncoder::kFeatures);
  std::vector<float> rows;
  rows.reserve(static_cast<size_t>(count) * width_);
  for (int row = 0; row < count; ++row) rows.insert(rows.end(), features[row].begin(), features[row].end());
  return rows;
}

}  // namespace reprise
