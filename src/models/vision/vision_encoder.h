#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "program/precision.h"
#include "program/program.h"
#include "reprise/media.h"

namespace reprise {

struct Checkpoint;

inline constexpr int kMaxImageTokens = 1 << 14;

// What an image becomes in a prompt. It follows from the image's size alone.
struct ImageLayout {
  // Takes the place of the image token that a chat template wrote, and is tokenized together with the text around it,
  // control tokens allowed. It holds the image token `tokens` times.
  std::string text;
  int tokens = 0;
  int steps = 1;  // of the encoder. Each gives the features of the next `tokens / steps` tokens
  int columns =
      0;  // of the grid that the tokens lie in, side by side in the prompt; 0 where they count on as text does

  // In a grid, a token's rotary position on the axes of time, height and width, counted from the first token's.
  RotaryPosition offsetOf(int token) const { return {0, token / columns, token % columns}; }
  // In a grid, how far past the first token's position the text goes on, on every axis.
  int extent() const { return std::max(columns, tokens / columns); }
};

// A model's image encoder, with the preprocessing that it was trained on. Any thread may use it.
class VisionEncoder {
 public:
  struct Facts {
    std::string_view family;      // for people: "SmolVLM"
    std::string_view imageToken;  // a control token
    std::string settings;         // all but the weights and the pixels that features depend on, for a cache key
    int64_t parameters = 0;
    // A token's features are this many rows of the language model's width, end to end. The first stands in for the
    // token's embedding, and the others are added to the outputs of the first layers ("deepstack").
    int depth = 1;
    int width = 0;      // of one such row
    int maxTokens = 0;  // that an image becomes
  };

  static constexpr ExposedId kFeatures{0};

  virtual ~VisionEncoder() = default;

  const Facts& facts() const { return facts_; }
  // It keeps no state, and exposes kFeatures: a row for each image token of the step, for StepInputs::setFeatures.
  const Program& program() const { return program_; }
  const StepLimits& limits() const { return limits_; }

  // Both sides are at least 1.
  virtual ImageLayout layout(int width, int height) const = 0;
  // Scales and cuts an image into a piece for each step. This is the slow part of preprocessing.
  virtual std::vector<Image> prepare(const Image& image) const = 0;
  // Clears `inputs`, which were made for program() and limits(), and fills them with one piece. It allocates nothing.
  virtual void feed(const Image& piece, StepInputs& inputs) const = 0;

 protected:
  Facts facts_;
  Program program_;
  StepLimits limits_;
};

// The encoder of `model`, from `files`: the model itself, another folder of safetensors, or an mmproj. Null where
// `files` hold no encoder of a family that we know. Throws where it is damaged, or does not fit the model.
std::unique_ptr<VisionEncoder> loadVisionEncoder(const Checkpoint& model, const Checkpoint& files, Precision precision,
                                                 int imageMaxTokens);

}  // namespace reprise
