#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "media/resize.h"
#include "models/family.h"
#include "models/vision/vision_encoder.h"

// What the families of image encoders share.
namespace reprise {

inline constexpr int kColors = 3;
inline constexpr int kMaxPatchSide = 128;  // in pixels
inline constexpr int kMaxMerge = 16;
inline constexpr int kMaxImageSide = 1 << 12;  // of a tile in pixels, and of a table of positions

// A byte of a colour becomes (byte - mean) / deviation.
struct PixelSettings {
  ResizeFilter filter = ResizeFilter::kBicubic;
  std::array<float, kColors> mean{};
  std::array<float, kColors> deviation{};
};

struct TowerConfig {
  Config transformer;  // its sizes, as a language model's are given
  int patch = 0;       // pixels along a patch's side
  int frames = 1;      // copies of each colour of a patch, for an encoder that was made for video
  int merge = 0;       // patches along a token's side
  int tableSide = 0;   // of the square of learned positions
  int outputWidth = 0;
  PixelSettings pixels;

  int tokenSide() const { return patch * merge; }
  int patchesPerToken() const { return merge * merge; }
};

// What loadVisionEncoder was asked for. All is borrowed.
struct EncoderOrder {
  const Checkpoint& model;
  const Config& language;
  const Checkpoint& files;
  Precision precision;
  int maxTokens;
};

// A vision transformer. It is fed the patches of one token after another, so merging them moves no data.
class Tower : public VisionEncoder {
 public:
  void feed(const Image& piece, StepInputs& inputs) const final;

 protected:
  // Takes each patch's pixels and learned position, and gives each token's features.
  using Writer = std::function<Value(ModelBuilder& b, const Weights& model, Value pixels, Value positions)>;
  struct Design {
    const Family& tensors;  // only their names
    std::string_view positionTable;
    std::string_view imageToken;
    int stepTokens = 0;
    int maxTokens = 0;
    std::string settings;  // the family's own
    Writer write;
  };

  explicit Tower(TowerConfig config) : config_(std::move(config)) {}
  void build(const EncoderOrder& order, const Design& design);
  const TowerConfig& config() const { return config_; }
  Image resized(const Image& image, int width, int height) const;

 private:
  void readPatch(const Image& piece, int column, int row, std::span<float> values) const;
  void readPosition(float column, float row, std::span<float> values) const;

  TowerConfig config_;
  std::vector<float> positionTable_;
};

// Throws an error that says that the encoder is not the model's.
void requireFit(bool fits, const EncoderOrder& order, std::string_view cause);

std::unique_ptr<VisionEncoder> loadSmolVlm(const EncoderOrder& order);
std::unique_ptr<VisionEncoder> loadQwen3Vl(const EncoderOrder& order);

}  // namespace reprise
