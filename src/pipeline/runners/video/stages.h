#pragma once

#include <array>
#include <memory>
#include <string_view>

#include "program/backend.h"
#include "reprise/pipeline.h"

// MiniMax-H3, from text to video with sound. Each runner's artifact is the whole model's folder.
namespace reprise::pipeline {

Runner textEncoderRunner();
Runner denoiserRunner();
Runner videoDecoderRunner();

// In tokens.
int longestPrompt(const RuntimeConfig& runtime, int maxSeq);
// Throws what the text encoder of MiniMax-H3's own pipeline would throw for this prompt, but without its minutes of
// loading.
void checkVideoPrompt(const PipelineConfig& config, const RuntimeConfig& runtime, std::string_view text);

// In pixels, as in the reference.
inline constexpr int kDefaultTileSize = 256;
inline constexpr int kDefaultTileOverlap = 64;
inline constexpr std::array<std::string_view, 4> kVideoDecoderKeys = {"height", "width", "tile_size", "tile_overlap"};

// What these stages share. One request keeps a device busy, so each takes one at a time.
class VideoStage : public IStage {
 public:
  explicit VideoStage(const StageInitContext& init);

  virtual uint64_t memoryBytes() const = 0;
  void preallocate() final;

  // A Runner's `create` and `measure`.
  template <class Stage>
  static Runner runnerOf() {
    return {.create = [](const StageInitContext& init) { return std::make_unique<Stage>(init); },
            .needsArtifact = true,
            .measure = [](const StageInitContext& init) { return Stage(init).memoryBytes(); }};
  }

 protected:
  // Until this is called, no matrix is read and no large buffer is taken.
  virtual void load(const LoadProgress& progress) = 0;
  const Backend& backend() const { return *backend_; }

  static int promptLimit(const StageInitContext& init) { return longestPrompt(init.shared->runtime, init.maxSeq); }
  static void sendProgress(StageExecContext& ctx, int done, int total);
  static PortValue floatsValue(const float* data, Shape shape) {
    return {.data = data, .shape = shape, .kind = PortKind::kHidden, .elementBytes = sizeof(float)};
  }

 private:
  SharedResources& shared_;
  std::unique_ptr<Backend> backend_;
};

}  // namespace reprise::pipeline
