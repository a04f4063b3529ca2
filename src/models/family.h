#pragma once

#include <string_view>
#include <vector>

#include "models/config.h"
#include "models/model_builder.h"
#include "models/weights.h"

namespace reprise {

// What a GGUF's architecture implies, since no key says it.
struct GgufConventions {
  bool adjacentPairs = false;  // queries and keys are stored with their rotary pairs side by side
  bool layerNorm = false;
  bool learnedPositions = false;
  bool experts = false;  // in every layer, renormalised
  Activation activation = Activation::kSilu;
  // llama.cpp reads these for some architectures only.
  bool outputBias = false;
  bool ropeDivisors = false;
  bool freeHeadDim = true;  // the heads together may be wider or narrower than the model
};

struct Family {
  std::string_view name;
  std::string_view modelType;     // in config.json
  std::string_view architecture;  // in a GGUF
  Config (*configure)(const Settings& settings);
  Value (*write)(ModelBuilder& b, const Weights& model);  // gives the logits
  GgufConventions gguf;
};

extern const Family kLlama;
extern const Family kMistral;
extern const Family kQwen2;
extern const Family kQwen3;
extern const Family kQwen3Moe;
extern const Family kGpt2;

// The family whose `field` is `value`. The error for any other says `what` held it, and lists those that work.
const Family& findFamily(std::string_view Family::*field, std::string_view value, std::string_view what);

// What a family's function makes of a checkpoint.
struct Assembly {
  Config config;
  std::vector<UsedTensor> tensors;  // in the order of use
  Program program;
};
Assembly assemble(const Checkpoint& checkpoint, Precision precision);

// Parts that later families inherit.
Value writeLlama(ModelBuilder& b, const Weights& model);
void readQwenWindows(const Settings& settings, Config& config);
Value qwen3Attention(ModelBuilder& b, const LayerConfig& config, const Weights& attention, Value x);

}  // namespace reprise
