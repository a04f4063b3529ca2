// SmolVLM, which is Idefics3 in a smaller size, cuts an image into square tiles and adds the whole as one tile more.
// SigLIP encodes each tile on its own, and one matrix makes a token of each block of patches.

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"
#include "formats/checkpoint.h"
#include "models/conv_weights.h"
#include "models/encoder.h"
#include "models/vision/tower_config.h"

namespace reprise {
namespace {

constexpr std::string_view kImageToken = "<image>";
constexpr std::string_view kFence = "<fake_token_around_image>";
constexpr int kUsualTilesPerEdge = 4;
constexpr PixelSettings kUsualPixels = {ResizeFilter::kLanczos, {0.5F, 0.5F, 0.5F}, {0.5F, 0.5F, 0.5F}};

constexpr auto kTensorNames = std::to_array<TensorName>({
    {"vision_model.embeddings.patch_embedding", "v.patch_embd"},
    {"vision_model.embeddings.position_embedding", "v.position_embd"},
    {"vision_model.encoder.layers.#.layer_norm1", "v.blk.#.ln1"},
    {"vision_model.encoder.layers.#.self_attn.q_proj", "v.blk.#.attn_q"},
    {"vision_model.encoder.layers.#.self_attn.k_proj", "v.blk.#.attn_k"},
    {"vision_model.encoder.layers.#.self_attn.v_proj", "v.blk.#.attn_v"},
    {"vision_model.encoder.layers.#.self_attn.out_proj", "v.blk.#.attn_out"},
    {"vision_model.encoder.layers.#.layer_norm2", "v.blk.#.ln2"},
    {"vision_model.encoder.layers.#.mlp.fc1", "v.blk.#.ffn_up"},
    {"vision_model.encoder.layers.#.mlp.fc2", "v.blk.#.ffn_down"},
    {"vision_model.post_layernorm", "v.post_ln"},
    {"connector.modality_projection.proj", "mm.model.fc"},
});
const Family kTensors = {.name = "SmolVLM", .tensorNames = kTensorNames};

struct SmolVlmConfig {
  TowerConfig tower;
  int tile = 0;         // pixels along its side
  int longestEdge = 0;  // that every image is scaled to, up or down
  bool splits = true;
  bool swappedMlp = false;  // older converters mixed up the names of the two matrices
};

SmolVlmConfig readFolder(const Checkpoint& files, int languageWidth) {
  const Settings outer = outerSettings(files);
  const Settings vision = outer.section("vision_config");
  const ProcessorSettings processor(files);
  const Settings& keys = processor.keys();
  const int patch = vision.size("patch_size", kMaxPatchSide).value_or(32);
  const TransformerSizes sizes{.width = vision.size("hidden_size", kMaxChannels).value_or(1152),
                               .hidden = vision.size("intermediate_size", kMaxChannels).value_or(3072),
                               .layers = vision.size("num_hidden_layers", kMaxCount).value_or(12),
                               .heads = vision.size("num_attention_heads", kMaxCount).value_or(16),
                               .epsilon = vision.positive("layer_norm_eps").value_or(1e-6),
                               .activation = readActivation(vision, "hidden_act", Activation::kGeluTanh)};
  if (keys.section("size").has("height")) refuseSetting(keys.describe("size"), "a height and a width", "longest_edge");
  return {
      .tower = {.transformer = encoderConfig(files, sizes),
                .patch = patch,
                .merge = outer.size("scale_factor", kMaxMerge).value_or(2),
                .tableSide = vision.size("image_size", kMaxImageSide).value_or(224) / patch,
                .outputWidth = outer.section("text_config").size("hidden_size", kMaxChannels).value_or(languageWidth),
                .pixels = processor.pixels(kUsualPixels)},
      .tile = keys.section("max_image_size").size("longest_edge", kMaxImageSide).value_or(364),
      .longestEdge = keys.section("size").size("longest_edge", kMaxImageSide).value_or(kUsualTilesPerEdge * 364),
      .splits = keys.flag("do_image_splitting").value_or(true)};
}

SmolVlmConfig readProjector(const Checkpoint& files) {
  const GgufKeys keys = projectorKeys(files);
  SmolVlmConfig config{readProjectorConfig(files, kUsualPixels.filter), keys.size("image_size", kMaxImageSide)};
  config.tower.merge = keys.size("projector.scale_factor", kMaxMerge);
  config.longestEdge =
      keys.size("preproc_image_size", kMaxImageSide, std::min(kUsualTilesPerEdge * config.tile, kMaxImageSide));
  const Matrix up(files.tensor("v.blk.0.ffn_up.weight"));
  config.swappedMlp = up.cols() != config.tower.transformer.width;
  // Those converters also guessed at this size.
  config.tower.transformer.hidden =
      checkedSize(keys.describe("feed_forward_length"), config.swappedMlp ? up.cols() : up.rows(), kMaxChannels);
  return config;
}

Value writeEncoder(const SmolVlmConfig& config, ModelBuilder& b, const Weights& model, Value pixels, Value positions) {
  const auto siglipLayer = [&](ModelBuilder&, const LayerConfig&, const Weights& layer, Value x) {
    const Value h = attendToAll(b, b.qkv(b.layerNorm(x, layer["layer_norm1"]), layer["self_attn"]));
    x = x + b.attentionOutput(h, layer["self_attn.out_proj"]);
    Weights up = layer["mlp.fc1"];
    Weights down = layer["mlp.fc2"];
    if (config.swappedMlp) std::swap(up, down);
    return x + b.mlp(b.layerNorm(x, layer["layer_norm2"]), up, down);
  };
  const TowerConfig& tower = config.tower;
  const Weights patches = model["vision_model.embeddings.patch_embedding"];
  const Matrix matrix = kernelMatrix(patches, ".weight", {positions.width, kColors, tower.patch, tower.patch});
  Value x = b.ops().linear(pixels, {matrix, patches.bias(positions.width, true), WeightRole::kExact}) + positions;
  x = b.layers(x, model["vision_model.encoder.layers"], siglipLayer);
  x = b.ops().mergeRows(b.layerNorm(x, model["vision_model.post_layernorm"]), tower.patchesPerToken());
  return b.linear(x, model["connector.modality_projection.proj"], tower.outputWidth);
}

class SmolVlm final : public Tower {
 public:
  SmolVlm(const SmolVlmConfig& own, const EncoderOrder& order)
      : Tower(own.tower), tile_(own.tile), longestEdge_(own.longestEdge), splits_(own.splits) {
    const int side = config().tableSide;
    if (side == 0 || tile_ / config().patch != side || side % config().merge != 0) {
      fail(ErrorKind::kInvalidInput,
           "the image encoder in {} takes {} patches of {} pixels a side, in blocks of {}, which tiles of {} pixels do "
           "not give. Correct its settings, or download it again.",
           order.files.path.string(), side, config().patch, config().merge, tile_);
    }
    tileTokens_ = side * side / config().patchesPerToken();
    maxTiles_ = std::max(order.maxTokens / tileTokens_, 1);
    const int mostTiles = std::min(maxTiles_, cutAt(longestEdge_, 1, 1).tiles());
    build(order,
          {.tensors = kTensors,
           .positionTable = "vision_model.embeddings.position_embedding",
           .imageToken = kImageToken,
           .stepTokens = tileTokens_,
           .maxTokens = mostTiles * tileTokens_,
           .settings = fmt::format("tile {} edge {} splits {} tiles {}", tile_, longestEdge_, splits_, mostTiles),
           .write = std::bind_front(writeEncoder, std::cref(own))});
  }

  ImageLayout layout(int width, int height) const override {
    const Cut cut = cutFor(width, height);
    std::string tokens;
    for (int token = 0; token < tileTokens_; ++token) tokens += kImageToken;
    std::string text;
    for (int row = 1; cut.tiles() > 1 && row <= cut.rows; ++row) {
      for (int column = 1; column <= cut.columns; ++column) {
        text += fmt::format("{}<row_{}_col_{}>{}", kFence, row, column, tokens);
      }
      text += row == cut.rows ? "\n\n" : "\n";
    }
    text += fmt::format("{0}<global-img>{1}{0}", kFence, tokens);
    return {std::move(text), cut.tiles() * tileTokens_, cut.tiles()};
  }

  // Scaling in one go would be cheaper, but would give other pixels than the model's own processor does.
  std::vector<Image> prepare(const Image& image) const override {
    const Cut cut = cutFor(image.width, image.height);
    const Image whole = resized(resized(image, cut.width, cut.height), cut.columns * tile_, cut.rows * tile_);
    std::vector<Image> tiles;
    tiles.reserve(cut.tiles());
    for (int index = 0; index + 1 < cut.tiles(); ++index) {
      tiles.push_back(crop(whole, index % cut.columns * tile_, index / cut.columns * tile_, tile_, tile_));
    }
    tiles.push_back(resized(whole, tile_, tile_));
    return tiles;
  }

 private:
  // An image is scaled to this size, and then stretched to whole tiles.
  struct Cut {
    int width = 0;
    int height = 0;
    int columns = 1;
    int rows = 1;

    int tiles() const { return columns * rows == 1 ? 1 : columns * rows + 1; }
  };

  Cut cutAt(int edge, int width, int height) const {
    // The two ways to divide round differently, and a last bit can add a row of tiles.
    const auto shorterSide = [](int longer, double across, double down) {
      return static_cast<int>(across >= down ? longer / (across / down) : longer * (across / down));
    };
    const int shorter = std::max(roundUp(shorterSide(edge, width, height), 2), 1);
    Cut cut = width >= height ? Cut{edge, shorter} : Cut{shorter, edge};
    if (!splits_) return cut;
    const int along = ceilDiv(std::max(cut.width, cut.height), tile_);
    const int beside = std::max(ceilDiv(shorterSide(along * tile_, cut.width, cut.height), tile_), 1);
    cut.columns = cut.width >= cut.height ? along : beside;
    cut.rows = cut.width >= cut.height ? beside : along;
    return cut;
  }

  Cut cutFor(int width, int height) const {
    Cut cut = cutAt(longestEdge_, width, height);
    for (int along = (longestEdge_ - 1) / tile_; along > 0 && cut.tiles() > maxTiles_; --along) {
      cut = cutAt(along * tile_, width, height);
    }
    return cut.tiles() > maxTiles_ ? Cut{tile_, tile_} : cut;
  }

  int tile_;
  int longestEdge_;
  bool splits_;
  int tileTokens_ = 0;
  int maxTiles_ = 0;
};

}  // namespace

std::unique_ptr<VisionEncoder> loadSmolVlm(const EncoderOrder& order) {
  requireFit(order.language.family == &kLlama || order.language.family == &kMistral, order,
             fmt::format("it is SmolVLM's, and the model is {}", order.language.family->name));
  return std::make_unique<SmolVlm>(
      order.files.gguf ? readProjector(order.files) : readFolder(order.files, order.language.width), order);
}

}  // namespace reprise
