#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "models/config.h"
#include "models/gguf_config.h"
#include "models/model.h"
#include "models/model_builder.h"
#include "models/weights.h"

namespace reprise {

// What a GGUF's architecture implies, since no key says it.
struct GgufConventions {
  bool exports = false;        // exportGguf can write it
  bool adjacentPairs = false;  // queries and keys are stored with their rotary pairs side by side
  bool layerNorm = false;
  bool learnedPositions = false;
  bool experts = false;       // in every layer, renormalised
  bool fusedExperts = false;  // each expert's gate and up matrices are written as one
  Activation activation = Activation::kSilu;
  // llama.cpp reads these for some architectures only.
  bool outputBias = false;
  bool ropeDivisors = false;
  bool freeHeadDim = true;  // the heads together may be wider or narrower than the model
};

struct Family {
  std::string_view name;
  std::vector<std::string_view> modelTypes;  // in config.json
  std::string_view architecture;             // in a GGUF; empty where none is read
  Config (*configure)(const Settings& settings);
  Value (*write)(ModelBuilder& b, const Weights& model);  // gives the logits
  GgufConventions gguf;
  // Null where the GGUF has only the keys of Llama's descendants.
  Config (*configureGguf)(const GgufKeys& keys) = nullptr;
  std::span<const TensorName> tensorNames;  // looked up before the shared ones
  std::string_view tensorPrefix;            // in safetensors, beside the usual ones, such as "model.language_model."
  // For the export of such a family: sets its own keys, refuses what they cannot carry, and gives the rope's divisors.
  std::vector<float> (*writeGgufKeys)(const Config& config, GgufMetadata& metadata) = nullptr;
  // The family's own draft head, as DraftHead describes it. Gives the logits, or nothing where the files lack the head.
  std::optional<Value> (*writeMtp)(ModelBuilder& b, const Weights& model) = nullptr;
};

#define REPRISE_FAMILY(constant) extern const Family constant;
#include "models/families/list.inc"
#undef REPRISE_FAMILY

// The error for an unknown name says `what` held it, and lists those that work.
const Family& familyOfModelType(std::string_view modelType, std::string_view what);
const Family& familyOfArchitecture(std::string_view architecture, std::string_view what);

// What a family's function makes of a checkpoint.
struct Assembly {
  Config config;
  std::vector<UsedTensor> tensors;  // in the order of use
  Program program;
  Matrix embeddings;
  Matrix outputProjection;
};
Assembly assemble(const Checkpoint& checkpoint, Precision precision, Taps taps = {});
Model modelOf(Assembly assembly, const Checkpoint& checkpoint);

// Parts that later families inherit.
Value writeLlama(ModelBuilder& b, const Weights& model);
// With rope where the config has one.
Value llamaAttention(ModelBuilder& b, const LayerConfig& config, const Weights& attention, Value x);
void readQwenWindows(const Settings& settings, Config& config);
void readQwenExperts(const Settings& settings, const ExpertsConfig& defaults, Config& config);
Value writeQwen3(ModelBuilder& b, const Weights& model);
Value writeQwen3Moe(ModelBuilder& b, const Weights& model);
Value qwen3Layer(ModelBuilder& b, const LayerConfig& config, const Weights& layer, Value x);
Value expertsWithShared(ModelBuilder& b, const Weights& mlp, Value x, int sharedHidden);
Value qwen3Attention(ModelBuilder& b, const LayerConfig& config, const Weights& attention, Value x);

}  // namespace reprise
