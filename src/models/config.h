#pragma once

#include <any>
#include <initializer_list>
#include <optional>
#include <vector>

#include "models/rope.h"
#include "models/settings.h"
#include "program/ops.h"

namespace reprise {

struct Checkpoint;
struct Family;

struct LayerConfig {
  int window = 0;        // as in AttentionState
  float scoreScale = 1;  // on the attention scores
  bool sparse = false;   // has experts in place of one feed-forward layer
};

struct ExpertsConfig {
  int count = 0;
  int chosen = 0;
  int hidden = 0;
  bool renormalize = false;
};

// A model's checked settings, the same from config.json and from a GGUF.
struct Config {
  const Family* family = nullptr;
  int vocabulary = 0;
  int context = 0;
  int width = 0;
  int hidden = 0;  // inside a feed-forward layer
  int heads = 0;   // 0 where no layer has attention
  int kvHeads = 0;
  int headDim = 0;
  float epsilon = 0;
  float gainOffset = 0;  // added to the stored gains of RMS norms. A GGUF has it folded in
  Activation activation = Activation::kSilu;
  bool tiedEmbeddings = false;
  // A GGUF has no such keys: there a layer has whichever biases are stored.
  bool qkvBias = false;
  bool outputBias = false;
  bool mlpBias = false;
  std::optional<RopeSettings> rope;  // none where the family has no rope, or keeps its own
  std::vector<LayerConfig> layers;
  ExpertsConfig experts;
  std::optional<int> spokenLayer;  // a talker reads the output of this one
  std::any own;                    // a struct with the settings that only this family has

  template <class T>
  const T& ownAs() const {
    return std::any_cast<const T&>(own);
  }
};

// The config.json of safetensors, and the part of it that describes the language model and its encoders.
Settings outerSettings(const Checkpoint& files);
Settings thinkerSettings(const Checkpoint& files);
Settings generationSettings(const Checkpoint& files);  // generation_config.json
bool hasTalker(const Settings& outer);

// Finds the checkpoint's family, and reads its settings.
Config readConfig(const Checkpoint& checkpoint);
// The part of that which refuses sizes that contradict each other.
void checkProportions(const Config& config, const Checkpoint& checkpoint);

// The rest is for the families, which differ in their keys and in transformers' defaults for them.

struct DecoderDefaults {
  int vocabulary = 0;
  int context = 0;
  int width = 4096;
  int hidden = 0;
  int layers = 32;
  int heads = 32;
  std::optional<int> kvHeads;  // else as many as `heads`
  std::optional<int> headDim;  // else the width over the heads
  double epsilon = 1e-6;
  bool tiedEmbeddings = false;
  bool sizesByLayer = false;  // the family reads per_layer_config
};

void refuseSizesByLayer(const Settings& settings);

// Reads the sizes, the epsilon and the tying under Llama's keys, and makes plain layers.
Config readDecoderSizes(const Settings& settings, const DecoderDefaults& defaults);
// The same with Llama's activation and rope, for a family whose layers are all alike.
Config readDecoderConfig(const Settings& settings, const DecoderDefaults& defaults);

Activation readActivation(const Settings& settings, std::string_view key, Activation fallback);

// num_experts_per_tok, moe_intermediate_size and norm_topk_prob, and the count under `countKey`.
ExpertsConfig readExperts(const Settings& settings, std::string_view countKey, const ExpertsConfig& defaults);

// Layers of full attention, with the usual scale on their scores.
std::vector<LayerConfig> plainLayers(int count, int headDim);

// The list under `key`, which must name one of `known` for each layer. Empty where it is absent.
std::vector<std::string> readLayerTypes(const Settings& settings, std::string_view key, size_t layers,
                                        std::initializer_list<std::string_view> known);

// Gives sliding_window to the layers that layer_types marks, or without that key to all from `firstSliding` on.
void readWindows(const Settings& settings, int64_t firstSliding, Config& config);

}  // namespace reprise
