// The encoder of Qwen3-VL, Qwen3-Omni and Qwen3.5 takes a whole image near its own size, with rope along both of its
// axes. In the first two, some inner layers give features too, which the language model adds to its first layers
// ("deepstack").

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "formats/checkpoint.h"
#include "models/conv_weights.h"
#include "models/encoder.h"
#include "models/vision/tower_config.h"

namespace reprise {
namespace {

constexpr std::string_view kImageToken = "<|image_pad|>";
constexpr int kMaxPixels = 1 << 30;
constexpr double kEpsilon = 1e-6;

constexpr auto kTensorNames = std::to_array<TensorName>({
    {"visual.patch_embed.proj", "v.patch_embd"},
    {"visual.pos_embed", "v.position_embd"},
    {"visual.blocks.#.norm1", "v.blk.#.ln1"},
    {"visual.blocks.#.attn.qkv", "v.blk.#.attn_qkv"},
    {"visual.blocks.#.attn.proj", "v.blk.#.attn_out"},
    {"visual.blocks.#.norm2", "v.blk.#.ln2"},
    {"visual.blocks.#.mlp.linear_fc1", "v.blk.#.ffn_up"},
    {"visual.blocks.#.mlp.linear_fc2", "v.blk.#.ffn_down"},
    {"visual.merger.norm", "v.post_ln"},
    {"visual.merger.linear_fc1", "mm.0"},
    {"visual.merger.linear_fc2", "mm.2"},
    {"visual.deepstack_merger_list.#.norm", "v.deepstack.#.norm"},
    {"visual.deepstack_merger_list.#.linear_fc1", "v.deepstack.#.fc1"},
    {"visual.deepstack_merger_list.#.linear_fc2", "v.deepstack.#.fc2"},
});
const Family kTensors = {.name = "Qwen3-VL", .tensorNames = kTensorNames};

struct MergerNames {
  std::string_view deepstack;
  std::string_view norm;
  std::string_view up;
  std::string_view down;
};
constexpr MergerNames kVlMergers = {"deepstack_merger_list", "norm", "linear_fc1", "linear_fc2"};
constexpr MergerNames kOmniMergers = {"merger_list", "ln_q", "mlp.0", "mlp.2"};

struct QwenConfig {
  TowerConfig tower;
  double theta = 10000;
  std::vector<int64_t> deepstack;  // the layers that give features
  int64_t minPixels = 0;
  int64_t maxPixels = 0;
  MergerNames mergers = kVlMergers;
};

bool isOmni(const Checkpoint& files) { return outerSettings(files).text("model_type") == "qwen3_omni_moe"; }

std::vector<int64_t> readDeepstack(const Checkpoint& files) {
  if (!isOmni(files) && !outerSettings(files).text("model_type").value_or("").starts_with("qwen3_vl")) return {};
  const Settings vision = thinkerSettings(files).section("vision_config");
  constexpr std::string_view kKey = "deepstack_visual_indexes";
  return vision.has(kKey) ? vision.integers(kKey) : std::vector<int64_t>{8, 16, 24};
}

QwenConfig readFolder(const Checkpoint& files) {
  constexpr PixelSettings kClipPixels = {
      ResizeFilter::kBicubic, {0.48145466F, 0.4578275F, 0.40821073F}, {0.26862954F, 0.26130258F, 0.27577711F}};
  const Settings vision = thinkerSettings(files).section("vision_config");
  const ProcessorSettings processor(files);
  const auto readPixels = [&](std::string_view olderKey, std::string_view key, int fallback) {
    const Settings& keys = processor.keys();
    return keys.size(olderKey, kMaxPixels).value_or(keys.section("size").size(key, kMaxPixels).value_or(fallback));
  };
  const TransformerSizes sizes{.width = vision.size("hidden_size", kMaxChannels).value_or(1152),
                               .hidden = vision.size("intermediate_size", kMaxChannels).value_or(4304),
                               .layers = vision.size("depth", kMaxCount).value_or(27),
                               .heads = vision.size("num_heads", kMaxCount).value_or(16),
                               .epsilon = kEpsilon,
                               .activation = readActivation(vision, "hidden_act", Activation::kGeluTanh)};
  const int positions = vision.size("num_position_embeddings", kMaxChannels).value_or(2304);
  return {.tower = {.transformer = encoderConfig(files, sizes),
                    .patch = vision.size("patch_size", kMaxPatchSide).value_or(16),
                    .frames = vision.size("temporal_patch_size", kMaxMerge).value_or(2),
                    .merge = vision.size("spatial_merge_size", kMaxMerge).value_or(2),
                    .tableSide = static_cast<int>(std::sqrt(positions)),
                    .outputWidth = vision.size("out_hidden_size", kMaxChannels).value_or(3584),
                    .pixels = processor.pixels(kClipPixels)},
          .theta = vision.section("rope_parameters").positive("rope_theta").value_or(QwenConfig().theta),
          .deepstack = readDeepstack(files),
          .minPixels = readPixels("min_pixels", "shortest_edge", 56 * 56),
          .maxPixels = readPixels("max_pixels", "longest_edge", 28 * 28 * 1280),
          .mergers = isOmni(files) ? kOmniMergers : kVlMergers};
}

QwenConfig readProjector(const Checkpoint& files) {
  const GgufKeys keys = projectorKeys(files);
  QwenConfig config{readProjectorConfig(files, ResizeFilter::kBicubic)};
  config.tower.merge = keys.size("spatial_merge_size", kMaxMerge, 2);
  // The converter writes the language model's.
  config.tower.transformer.epsilon = static_cast<float>(kEpsilon);
  const std::vector<int> marks = keys.perLayer("is_deepstack_layers", config.tower.transformer.layers.size(), 1, 0);
  for (int layer = 0; layer < std::ssize(marks); ++layer) {
    if (marks[layer] != 0) config.deepstack.push_back(layer);
  }
  // Where the file does not say, the bounds of every published model.
  const int64_t tokenPixels = int64_t{config.tower.tokenSide()} * config.tower.tokenSide();
  config.minPixels = keys.size("image_min_pixels", kMaxPixels, 64 * tokenPixels);
  config.maxPixels = keys.size("image_max_pixels", kMaxPixels, std::min<int64_t>(16384 * tokenPixels, kMaxPixels));
  return config;
}

// The first half of a head's pairs turns with the patch's row, and the second with its column.
Rope axialRope(double theta, int headDim) {
  const std::vector<float> half = makeRope({.theta = theta}, headDim / 2).frequencies;
  Rope rope{.headDim = headDim};
  for (const int axis : {1, 2}) {
    rope.frequencies.insert(rope.frequencies.end(), half.begin(), half.end());
    rope.axes.resize(rope.frequencies.size(), axis);
  }
  return rope;
}

// A still image fills every frame. An mmproj has a tensor for each of two.
Value embedPatches(const TowerConfig& tower, ModelBuilder& b, const Weights& convolution, Value pixels) {
  const int width = tower.transformer.width;
  std::vector<int64_t> shape = {width, kColors, tower.patch, tower.patch};
  if (!convolution.inGguf()) shape.insert(shape.begin() + 2, tower.frames);
  const auto project = [&](std::string_view suffix, std::vector<float> bias) {
    return b.ops().linear(pixels, {kernelMatrix(convolution, suffix, shape), std::move(bias), WeightRole::kExact});
  };
  const Value x = project(".weight", convolution.bias(width, true));
  return convolution.inGguf() ? x + project(".weight.1", {}) : x;
}

Value writeEncoder(const QwenConfig& config, ModelBuilder& b, const Weights& model, Value pixels, Value positions) {
  const Weights visual = model["visual"];
  const Rope rope = axialRope(config.theta, b.config().headDim);
  const auto merged = [&](Value x) { return b.ops().mergeRows(x, config.tower.patchesPerToken()); };
  const auto project = [&](Value x, const Weights& merger) {
    x = b.ops().linear(x, merger[config.mergers.up].linear(x.width, x.width, true), Activation::kGelu);
    return b.linear(x, merger[config.mergers.down], config.tower.outputWidth, true);
  };
  std::vector<Value> deep;
  const auto block = [&](ModelBuilder&, const LayerConfig&, const Weights& layer, Value x) {
    const auto [q, k, v] = b.fusedQkv(b.layerNorm(x, layer["norm1"]), layer["attn.qkv"]);
    x = x + b.attentionOutput(attendToAll(b, {b.rope(q, rope), b.rope(k, rope), v}), layer["attn.proj"]);
    x = x + b.mlp(b.layerNorm(x, layer["norm2"]), layer["mlp.linear_fc1"], layer["mlp.linear_fc2"]);
    if (const auto at = std::ranges::find(config.deepstack, layer.layer()); at != config.deepstack.end()) {
      const int number = model.inGguf() ? layer.layer() : static_cast<int>(at - config.deepstack.begin());
      const Weights merger = visual[config.mergers.deepstack][number];
      deep.push_back(project(b.layerNorm(merged(x), merger[config.mergers.norm]), merger));
    }
    return x;
  };
  Value x = embedPatches(config.tower, b, visual["patch_embed.proj"], pixels) + positions;
  x = b.layers(x, visual["blocks"], block);
  x = project(merged(b.layerNorm(x, visual["merger"][config.mergers.norm])), visual["merger"]);
  for (const Value features : deep) x = b.ops().concat(x, features);
  return x;
}

class Qwen3Vl final : public Tower {
 public:
  Qwen3Vl(const QwenConfig& own, const EncoderOrder& order) : Tower(own.tower), side_(own.tower.tokenSide()) {
    const int64_t tokenPixels = int64_t{side_} * side_;
    maxPixels_ = static_cast<double>(std::min(own.maxPixels, order.maxTokens * tokenPixels));
    minPixels_ = std::min(static_cast<double>(own.minPixels), maxPixels_);
    maxTokens_ = order.maxTokens;
    build(order, {.tensors = kTensors,
                  .positionTable = "visual.pos_embed",
                  .imageToken = kImageToken,
                  .stepTokens = maxTokens_,
                  .maxTokens = maxTokens_,
                  .settings = fmt::format("theta {} deepstack {} pixels {} to {} tokens {}", own.theta,
                                          fmt::join(own.deepstack, ","), minPixels_, maxPixels_, maxTokens_),
                  .write = std::bind_front(writeEncoder, std::cref(own))});
  }

  ImageLayout layout(int width, int height) const override {
    const auto [columns, rows] = gridFor(width, height);
    ImageLayout layout{.tokens = columns * rows, .columns = columns};
    for (int token = 0; token < layout.tokens; ++token) layout.text += kImageToken;
    return layout;
  }

  std::vector<Image> prepare(const Image& image) const override {
    const auto [columns, rows] = gridFor(image.width, image.height);
    std::vector<Image> pieces;
    pieces.push_back(resized(image, columns * side_, rows * side_));
    return pieces;
  }

 private:
  // The columns and rows of tokens that keep the image's shape best, within the bounds on its pixels.
  std::pair<int, int> gridFor(double width, double height) const {
    double columns = std::nearbyint(width / side_);
    double rows = std::nearbyint(height / side_);
    const double pixels = columns * rows * side_ * side_;
    if (pixels > maxPixels_) {
      const double shrink = std::sqrt(width * height / maxPixels_);
      columns = std::max(std::floor(width / shrink / side_), 1.0);
      rows = std::max(std::floor(height / shrink / side_), 1.0);
    } else if (pixels < minPixels_) {
      const double growth = std::sqrt(minPixels_ / (width * height));
      columns = std::ceil(width * growth / side_);
      rows = std::ceil(height * growth / side_);
    }
    // Rounding up can pass the limit, and by far in a sliver.
    double& shorter = columns < rows ? columns : rows;
    double& longer = columns < rows ? rows : columns;
    shorter = std::min(shorter, std::floor(std::sqrt(maxTokens_)));
    longer = std::min(longer, std::floor(maxTokens_ / shorter));
    return {static_cast<int>(columns), static_cast<int>(rows)};
  }

  int side_;
  double minPixels_ = 0;
  double maxPixels_ = 0;
  int maxTokens_ = 0;
};

}  // namespace

std::unique_ptr<VisionEncoder> loadQwen3Vl(const EncoderOrder& order) {
  const Config& language = order.language;
  requireFit(language.rope && !language.rope->sections.empty(), order,
             fmt::format("it is for Qwen3-VL or Qwen3.5, and the model is {}", language.family->name));
  std::unique_ptr<VisionEncoder> encoder =
      std::make_unique<Qwen3Vl>(order.files.gguf ? readProjector(order.files) : readFolder(order.files), order);
  const int given = encoder->facts().depth - 1;
  const int64_t taken =
      order.model.gguf ? GgufKeys(order.model, language.family->architecture).count("n_deepstack_layers", kMaxCount)
                       : std::ssize(readDeepstack(order.model));
  requireFit(given == taken && given <= std::ssize(language.layers), order,
             fmt::format("it has deepstack features for {} layers, and the model takes them in {}", given,
                         std::min<int64_t>(taken, std::ssize(language.layers))));
  return encoder;
}

}  // namespace reprise
