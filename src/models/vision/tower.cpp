#include "models/vision/tower.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "formats/checkpoint.h"

namespace reprise {
namespace {

constexpr InputId kPixels{0};
constexpr InputId kPositions{1};

// The table's corners lie on the image's.
float placeInTable(int patch, int patches, int tableSide) {
  return static_cast<float>(patch) * static_cast<float>(tableSide - 1) / static_cast<float>(std::max(patches - 1, 1));
}

std::string describe(const TowerConfig& config) {
  const Config& transformer = config.transformer;
  return fmt::format("layers {} heads {} epsilon {} activation {} merge {} filter {} mean {} deviation {}",
                     transformer.layers.size(), transformer.heads, transformer.epsilon,
                     static_cast<int>(transformer.activation), config.merge, static_cast<int>(config.pixels.filter),
                     fmt::join(config.pixels.mean, ","), fmt::join(config.pixels.deviation, ","));
}

}  // namespace

void Tower::build(const EncoderOrder& order, const Design& design) {
  requireFit(config_.outputWidth == order.language.width, order,
             fmt::format("it gives {} channels, and the model takes {}", config_.outputWidth, order.language.width));
  const int width = config_.transformer.width;
  config_.transformer.family = &design.tensors;
  std::vector<UsedTensor> used;
  const Weights model(order.files, config_.transformer, used);
  const int64_t tableRows = int64_t{config_.tableSide} * config_.tableSide;
  positionTable_ = model[design.positionTable].matrix(tableRows, width, WeightRole::kExact).readAll();

  ModelBuilder b(config_.transformer, atLeastEightBits(order.precision));
  const Value pixels = b.ops().input(kColors * config_.frames * config_.patch * config_.patch);
  const Value positions = b.ops().input(width);
  const Value features = design.write(b, model, pixels, positions);
  b.ops().expose(features, Rows::kOutputs);
  program_ = b.ops().finish();

  const int patches = design.stepTokens * config_.patchesPerToken();
  limits_ = {.maxRows = patches, .maxOutputs = design.stepTokens, .maxSequences = 1, .context = patches};
  facts_ = {.family = design.tensors.name,
            .imageToken = design.imageToken,
            .settings = fmt::format("{} {} {}", design.tensors.name, describe(config_), design.settings),
            .parameters = countParameters(used),
            .depth = features.width / config_.outputWidth,
            .width = config_.outputWidth,
            .maxTokens = design.maxTokens};
}

Image Tower::resized(const Image& image, int width, int height) const {
  return resize(image, width, height, config_.pixels.filter);
}

void Tower::feed(const Image& piece, StepInputs& inputs) const {
  const int merge = config_.merge;
  const int columns = piece.width / config_.patch;
  const int rows = piece.height / config_.patch;
  inputs.clear();
  inputs.addRows(columns * rows);
  for (int patch = 0; patch < columns * rows; ++patch) {
    const int token = patch / config_.patchesPerToken();
    const int column = token % (columns / merge) * merge + patch % merge;
    const int row = token / (columns / merge) * merge + patch / merge % merge;
    readPatch(piece, column, row, inputs.input(kPixels, patch));
    readPosition(placeInTable(column, columns, config_.tableSide), placeInTable(row, rows, config_.tableSide),
                 inputs.input(kPositions, patch));
    inputs.setRotaryPosition(patch, {0, row, column});
  }
}

void Tower::readPatch(const Image& piece, int column, int row, std::span<float> values) const {
  const size_t side = config_.patch;
  float* out = values.data();
  for (int plane = 0; plane < kColors * config_.frames; ++plane) {
    const int color = plane / config_.frames;
    const float mean = config_.pixels.mean[color];
    const float deviation = config_.pixels.deviation[color];
    for (size_t y = 0; y < side; ++y) {
      const uint8_t* line = &piece.rgb[((row * side + y) * piece.width + column * side) * kColors + color];
      for (size_t x = 0; x < side; ++x) *out++ = (static_cast<float>(line[x * kColors]) - mean) / deviation;
    }
  }
}

// Blends the four entries around a place in the table.
void Tower::readPosition(float column, float row, std::span<float> values) const {
  const int side = config_.tableSide;
  const auto left = static_cast<int>(column);
  const auto top = static_cast<int>(row);
  std::ranges::fill(values, 0.0F);
  for (int y = top; y <= std::min(top + 1, side - 1); ++y) {
    for (int x = left; x <= std::min(left + 1, side - 1); ++x) {
      const float weight = (1 - std::abs(row - static_cast<float>(y))) * (1 - std::abs(column - static_cast<float>(x)));
      if (weight == 0) continue;
      const float* entry = &positionTable_[static_cast<size_t>(y * side + x) * values.size()];
      for (size_t channel = 0; channel < values.size(); ++channel) values[channel] += weight * entry[channel];
    }
  }
}

void requireFit(bool fits, const EncoderOrder& order, std::string_view cause) {
  if (fits) return;
  fail(ErrorKind::kInvalidInput,
       "the image encoder in {} does not fit {}: {}. Use the encoder that was published with the model.",
       order.files.path.string(), order.model.path.string(), cause);
}

}  // namespace reprise
