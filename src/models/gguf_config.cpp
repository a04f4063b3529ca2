#include "models/gguf_config.h"

#include <algorithm>

#include "base/error.h"
#include "formats/checkpoint.h"
#include "models/family.h"

namespace reprise {
namespace {

using Scaling = RopeSettings::Scaling;

constexpr std::string_view kArchitectureKey = "general.architecture";
constexpr std::string_view kRotationKey = "prism.hadamard.version";
constexpr std::string_view kSectionsKey = "rope.dimension_sections";

std::string_view epsilonKeyOf(const Family& family) {
  return family.gguf.layerNorm ? kLayerNormEpsilonKey : kRmsEpsilonKey;
}

void readFeedForward(const GgufKeys& keys, const Family& family, Config& config) {
  config.activation = family.gguf.activation;
  if (!family.gguf.experts) {
    keys.allowOnly("expert_count", 0);
    config.hidden = keys.size("feed_forward_length", kMaxChannels);
    return;
  }
  keys.allowOnly("expert_weights_scale", 1);
  config.experts = readGgufExperts(keys);
  for (LayerConfig& layer : config.layers) layer.sparse = true;
}

void refuseUncarried(const Config& config) {
  const Family& family = *config.family;
  requireCarried(config.activation == family.gguf.activation, family, "this model's activation function");
  requireCarried(!config.outputBias || family.gguf.outputBias, family, "attention_bias");
  if (family.writeGgufKeys != nullptr) return;
  requireCarried(config.heads * config.headDim == config.width || family.gguf.freeHeadDim, family,
                 "this model's head_dim");
  requireCarried(config.experts.renormalize == family.gguf.experts, family, "norm_topk_prob set to false");
  const float usualScale = plainLayers(1, config.headDim).front().scoreScale;
  for (const LayerConfig& layer : config.layers) {
    requireCarried(layer.window == 0 || layer.window >= config.context, family, "a sliding_window",
                   ", or lower max_position_embeddings to the window");
    requireCarried(layer.scoreScale == usualScale, family, "scale_attn_weights or scale_attn_by_inverse_layer_idx");
    requireCarried(layer.sparse == family.gguf.experts, family, "mlp_only_layers or decoder_sparse_step");
  }
}

// llama.cpp's keys cover linear scaling and YaRN with its default blend. Any other scaling needs the divisors.
std::vector<float> writeRope(const RopeSettings& rope, const Config& config, GgufMetadata& metadata) {
  const Family& family = *config.family;
  const bool isPlainYarn = rope.scaling == Scaling::kYarn && rope.truncate && rope.factor >= 1 &&
                           rope.fastTurns == RopeSettings::kBetaFast && rope.slowTurns == RopeSettings::kBetaSlow;
  metadata.setUint32(ggufKey(family, "rope.dimension_count"), config.headDim);
  metadata.setFloat(ggufKey(family, "rope.freq_base"), static_cast<float>(rope.theta));
  if (const double extra = rope.scale / (isPlainYarn ? yarnScale(rope.factor) : 1); extra != 1) {
    metadata.setFloat(ggufKey(family, "rope.scaling.attn_factor"), static_cast<float>(extra));
  }
  if (rope.scaling == Scaling::kNone) return {};
  if (rope.scaling == Scaling::kLinear || isPlainYarn) {
    metadata.setString(ggufKey(family, "rope.scaling.type"), isPlainYarn ? "yarn" : "linear");
    metadata.setFloat(ggufKey(family, "rope.scaling.factor"), static_cast<float>(rope.factor));
    if (isPlainYarn) metadata.setUint32(ggufKey(family, "rope.scaling.original_context_length"), rope.originalContext);
    return {};
  }
  requireCarried(family.gguf.ropeDivisors, family,
                 rope.scaling == Scaling::kLlama3 ? "llama3 rope scaling" : "YaRN's beta_fast, beta_slow or truncate");
  return ropeDivisorsOf(rope, config.headDim);
}

std::vector<float> readRopeDivisors(const Checkpoint& checkpoint, int headDim) {
  if (!checkpoint.tensors.contains(kRopeDivisorsTensor)) return {};
  const Tensor& tensor = checkpoint.tensor(kRopeDivisorsTensor);
  if (tensor.shape != std::vector<int64_t>{headDim / 2}) {
    fail(ErrorKind::kInvalidInput, "tensor {} in {} must hold {} numbers. Download or convert the model again.",
         tensor.name, checkpoint.path.string(), headDim / 2);
  }
  return Matrix(tensor).readAll();
}

Config readBasics(const GgufKeys& keys, std::string_view epsilon) {
  const Checkpoint& checkpoint = keys.checkpoint();
  Config config;
  config.vocabulary = checkedSize(fmt::format("the vocabulary of {}", checkpoint.path.string()),
                                  Matrix(checkpoint.tensor("token_embd.weight")).rows(), kMaxChannels);
  config.context = keys.size("context_length", kMaxContext);
  config.width = keys.size("embedding_length", kMaxChannels);
  config.epsilon = static_cast<float>(keys.positive(epsilon));
  config.tiedEmbeddings = !checkpoint.tensors.contains("output.weight");
  config.layers.resize(keys.size("block_count", kMaxCount));
  return config;
}

void readHeadDim(const GgufKeys& keys, Config& config) {
  config.headDim = keys.size("attention.key_length", kMaxCount, config.width / config.heads);
  keys.allowOnly("attention.value_length", static_cast<float>(config.headDim));
  config.layers = plainLayers(static_cast<int>(config.layers.size()), config.headDim);
}

Config readDecoder(const GgufKeys& keys, const Family& family) {
  Config config = readBasics(keys, epsilonKeyOf(family));
  config.heads = keys.size("attention.head_count", kMaxCount);
  config.kvHeads = keys.size("attention.head_count_kv", kMaxCount, config.heads);
  readHeadDim(keys, config);
  keys.allowOnly("attention.scale", config.layers.front().scoreScale);
  readFeedForward(keys, family, config);
  if (!family.gguf.learnedPositions) config.rope = readGgufRope(keys, config.headDim, config.context);
  return config;
}

}  // namespace

Config readGgufConfig(const Checkpoint& checkpoint) {
  const Family& family = familyOfArchitecture(checkpoint.gguf.value().getString(kArchitectureKey).value_or("missing"),
                                              fmt::format("{} in {}", kArchitectureKey, checkpoint.path.string()));
  const GgufKeys keys(checkpoint, family.architecture);
  if (keys.flag("attention.causal") == false) {
    refuseSetting(keys.describe("attention.causal"), "false", "causal attention");
  }
  if (checkpoint.gguf->contains(kRotationKey)) {
    refuseSetting(fmt::format("{} in {}", kRotationKey, checkpoint.path.string()), "set",
                  "weights that are not rotated");
  }
  Config config = family.configureGguf != nullptr ? family.configureGguf(keys) : readDecoder(keys, family);
  config.family = &family;
  return config;
}

Config readGgufSizes(const GgufKeys& keys, std::string_view epsilonKey) {
  Config config = readBasics(keys, epsilonKey);
  const auto largest = [&](std::string_view key, int max, int fallback) {
    return std::ranges::max(keys.perLayer(key, config.layers.size(), max, fallback));
  };
  config.hidden = largest("feed_forward_length", kMaxChannels, 0);
  config.heads = largest("attention.head_count", kMaxCount, 0);
  config.kvHeads = largest("attention.head_count_kv", kMaxCount, config.heads);
  if (config.heads > 0) readHeadDim(keys, config);
  return config;
}

ExpertsConfig readGgufExperts(const GgufKeys& keys, bool renormalize) {
  return {keys.size("expert_count", kMaxCount), keys.size("expert_used_count", kMaxCount),
          keys.size("expert_feed_forward_length", kMaxChannels), renormalize};
}

RopeSettings readGgufRope(const GgufKeys& keys, int channels, int context) {
  keys.allowOnly("rope.dimension_count", static_cast<float>(channels));
  keys.allowOnly("rope.scaling.yarn_ext_factor", 1);
  keys.allowOnly("rope.scaling.yarn_log_multiplier", 0);
  const std::string_view type = keys.text("rope.scaling.type").value_or("linear");
  if (type != "none" && type != "linear" && type != "yarn") {
    refuseSetting(keys.describe("rope.scaling.type"), type, "none, linear, yarn");
  }
  RopeSettings rope{.channels = channels};
  rope.theta = keys.positive("rope.freq_base", rope.theta);
  rope.divisors = readRopeDivisors(keys.checkpoint(), channels);
  if (keys.has(kSectionsKey))
    rope.sections = checkedRopeSections(keys.describe(kSectionsKey), keys.integers(kSectionsKey));
  const std::string_view factorKey = keys.number("rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear";
  if (type != "none" && keys.number(factorKey).value_or(0) != 0) {
    rope.scaling = type == "yarn" ? Scaling::kYarn : Scaling::kLinear;
    rope.factor = keys.positive(factorKey);
  }
  if (rope.scaling == Scaling::kYarn) {
    rope.originalContext = keys.size("rope.scaling.original_context_length", kMaxContext, context);
    rope.fastTurns = keys.positive("rope.scaling.yarn_beta_fast", RopeSettings::kBetaFast);
    rope.slowTurns = keys.positive("rope.scaling.yarn_beta_slow", RopeSettings::kBetaSlow);
    rope.truncate = keys.flag("rope.scaling.yarn_truncate").value_or(true);
    rope.scale = keys.positive("rope.scaling.yarn_attn_factor", yarnScale(rope.factor));
  }
  rope.scale *= keys.positive("rope.scaling.attn_factor", 1);
  return rope;
}

std::string ggufKey(const Family& family, std::string_view key) {
  return fmt::format("{}.{}", family.architecture, key);
}

void requireCarried(bool carried, const Family& family, std::string_view setting, std::string_view otherFix) {
  if (carried) return;
  fail(ErrorKind::kUnsupported,
       "a GGUF of the {} architecture cannot carry {}, so it would give other results. Run the model from its folder "
       "with --weights{}.",
       family.architecture, setting, otherFix);
}

std::vector<float> writeGgufConfig(const Config& config, GgufMetadata& metadata) {
  refuseUncarried(config);
  const Family& family = *config.family;
  const auto setSize = [&](std::string_view key, size_t value) {
    metadata.setUint32(ggufKey(family, key), static_cast<uint32_t>(value));
  };
  metadata.setString(kArchitectureKey, family.architecture);
  setSize("vocab_size", config.vocabulary);
  setSize("context_length", config.context);
  setSize("embedding_length", config.width);
  setSize("feed_forward_length", config.hidden);
  setSize("block_count", config.layers.size());
  setSize("attention.head_count", config.heads);
  setSize("attention.head_count_kv", config.kvHeads);
  setSize("attention.key_length", config.headDim);
  setSize("attention.value_length", config.headDim);
  metadata.setFloat(ggufKey(family, epsilonKeyOf(family)), config.epsilon);
  if (config.experts.count > 0) {
    setSize("expert_count", config.experts.count);
    setSize("expert_used_count", config.experts.chosen);
    setSize("expert_feed_forward_length", config.experts.hidden);
  }
  if (family.writeGgufKeys != nullptr) return family.writeGgufKeys(config, metadata);
  return config.rope ? writeRope(*config.rope, config, metadata) : std::vector<float>();
}

}  // namespace reprise
