#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/numbers.h"
#include "pipeline/fields.h"
#include "pipeline/runners/video/clip.h"
#include "pipeline/runners/video/stages.h"
#include "pipeline/runners/video/tiled_decoder.h"

namespace reprise::pipeline {
namespace {

// In pixels.
struct DecoderConfig {
  int height = 0;
  int width = 0;
  int tileSize = 0;
  int tileOverlap = 0;
};

DecoderConfig readDecoderStageConfig(const Json& config) {
  constexpr int kLargestTile = 1024;
  const JsonField fields(config, "config");
  allowKeys(fields, kVideoDecoderKeys);
  const video::Clip clip = video::readClip(fields);
  return {clip.height, clip.width, readWhole(fields["tile_size"], 1, kLargestTile, kDefaultTileSize),
          readWhole(fields["tile_overlap"], 1, kLargestTile, kDefaultTileOverlap)};
}

video::TiledDecoder openDecoder(const StageInitContext& init, const DecoderConfig& config) {
  // Its errors reach the pixels with nothing to even them out, and it is small beside the other stages.
  const Precision precision = std::min(precisionOf(init.shared->runtime.weights), Precision::kQ8);
  video::VideoDecoder model = video::buildVideoDecoder(init.artifactDir / "vae", precision);
  const int scale = model.scale;
  if (config.tileSize % scale != 0 || config.tileOverlap % scale != 0 || config.tileOverlap >= config.tileSize) {
    fail(ErrorKind::kInvalidInput,
         "tile_size and tile_overlap are {} and {}. Give multiples of {}, of which the overlap is the smaller.",
         config.tileSize, config.tileOverlap, scale);
  }
  return {std::move(model),
          {config.tileSize / scale, config.tileOverlap / scale},
          ceilDiv(config.height, scale),
          ceilDiv(config.width, scale)};
}

// A step decodes one tile, or sends one frame.
class VideoDecoderStage final : public VideoStage {
 public:
  explicit VideoDecoderStage(const StageInitContext& init)
      : VideoStage(init), most_(readDecoderStageConfig(init.config)), decoder_(openDecoder(init, most_)) {}

  uint64_t memoryBytes() const override {
    // A channel has room for two frames, and there are two on the way to the reader's copy.
    constexpr int kFrameCopies = 6;
    return decoder_.memoryBytes(backend()) + kFrameCopies * mostFrameBytes();
  }

  void prepare(StageExecContext& ctx) override {
    const PortValue& latents = ctx.in.at("latents");
    const Shape& shape = latents.shape;
    const int scale = decoder_.scale();
    if (shape.size() != 4 || latents.elementBytes != sizeof(float) || shape[3] != decoder_.channels() ||
        shape[0] < video::kChunkLatents || shape[0] % video::kChunkLatents != video::kTailLatents || shape[1] < 1 ||
        shape[2] < 1) {
      fail(ErrorKind::kInvalidInput,
           "the input \"latents\" must be floats in the shape [5 n + 2 frames, height, width, {}], with n from 1.",
           decoder_.channels());
    }
    if (shape[1] > most_.height / scale || shape[2] > most_.width / scale) {
      fail(ErrorKind::kCapacity,
           "the clip is {} by {}, but the stage was loaded for at most {} by {}. Raise width and height in its config.",
           shape[2] * scale, shape[1] * scale, most_.width, most_.height);
    }
    height_ = static_cast<int>(shape[1]) * scale;
    width_ = static_cast<int>(shape[2]) * scale;
    unsent_ = {};
    frames_ = 0;
    decoder_.start({latents.as<float>().data(), static_cast<int>(shape[0]), height_ / scale, width_ / scale});
  }

  StageStatus step(StageExecContext& ctx) override {
    if (unsent_.empty()) {
      unsent_ = decoder_.advance([&] { return ctx.slot.abandon.requested(); });
      sendProgress(ctx, decoder_.tilesDone(), decoder_.tileCount());
      return StageStatus::kMore;
    }
    const std::span<uint8_t> rgb = std::span(rgb_).first(static_cast<size_t>(height_) * width_ * 3);
    std::ranges::transform(unsent_.first(rgb.size()), rgb.begin(),
                           [](float value) { return static_cast<uint8_t>(std::lrint(value * 255)); });
    unsent_ = unsent_.subspan(rgb.size());
    ctx.out.send("frames", imageValue(rgb, width_, height_, video::kFrameRate));
    ++frames_;
    return unsent_.empty() && decoder_.tilesDone() == decoder_.tileCount() ? StageStatus::kDone : StageStatus::kMore;
  }

  Json diagnostics(const RequestSlot& /*slot*/) const override {
    return {{"frames", frames_}, {"tiles", height_ > 0 ? decoder_.tilesDone() : 0}};
  }
  void reset() override { frames_ = height_ = 0; }

 private:
  size_t mostFrameBytes() const { return static_cast<size_t>(most_.height) * most_.width * 3; }

  void load(const LoadProgress& progress) override {
    decoder_.load(backend(), progress);
    rgb_.resize(mostFrameBytes());
  }

  const DecoderConfig most_;
  video::TiledDecoder decoder_;
  std::vector<uint8_t> rgb_;
  std::span<const float> unsent_;
  int height_ = 0;
  int width_ = 0;
  int frames_ = 0;
};

}  // namespace

Runner videoDecoderRunner() {
  Runner runner = VideoStage::runnerOf<VideoDecoderStage>();
  runner.inputs = {{.name = "latents", .kind = PortKind::kHidden, .required = true, .whole = true}};
  runner.outputs = {{"frames", PortKind::kImage}, {"progress", PortKind::kCodec}};
  runner.checkConfig = readDecoderStageConfig;
  return runner;
}

}  // namespace reprise::pipeline
