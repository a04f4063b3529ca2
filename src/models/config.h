#pragma once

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
  int heads = 0;
  int kvHeads = 0;
  int headDim = 0;
  float epsilon = 0;
  Activation activation = Activation::kSilu;
  bool tiedEmbeddings = false;
  // A GGUF has no such keys: there a layer has whichever biases are stored.
  bool qkvBias = false;
  bool outputBias = false;
  bool mlpBias = false;
  std::optional<RopeSettings> rope;  // none where positions are learned
  std::vector<LayerConfig> layers;
  ExpertsConfig experts;
};

// Finds the checkpoint's family, and reads its settings.
Config readConfig(const Checkpoint& checkpoint);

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
};

// Reads the keys that Llama's descendants share.
Config readDecoderConfig(const Settings& settings, const DecoderDefaults& defaults);

Activation readActivation(const Settings& settings, std::string_view key, Activation fallback);

// Layers of full attention, with the usual scale on their scores.
std::vector<LayerConfig> plainLayers(int count, int headDim);

// Gives sliding_window to the layers that layer_types marks, or without that key to all from `firstSliding` on.
void readWindows(const Settings& settings, int64_t firstSliding, Config& config);

}  // namespace reprise
