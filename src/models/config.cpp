#include "models/config.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "formats/checkpoint.h"
#include "models/family.h"
#include "models/gguf_config.h"

namespace reprise {
namespace {

constexpr int kDefaultWindow = 4096;

struct NamedActivation {
  std::string_view name;
  Activation activation;
};
constexpr std::array<NamedActivation, 6> kActivations = {{
    {"silu", Activation::kSilu},
    {"swish", Activation::kSilu},
    {"gelu_new", Activation::kGeluTanh},
    {"gelu_fast", Activation::kGeluTanh},
    {"gelu_pytorch_tanh", Activation::kGeluTanh},
    {"gelu_python_tanh", Activation::kGeluTanh},
}};

void refuseOtherAttention(const Settings& settings) {
  if (settings.flag("is_causal") == false) refuseSetting(settings.describe("is_causal"), "false", "causal attention");
  if (!settings.section("per_layer_config").keys().empty()) {
    refuseSetting(settings.describe("per_layer_config"), "set", "the same sizes in every layer");
  }
  for (const std::string& type : settings.texts("layer_types")) {
    if (type == "full_attention" || type == "sliding_attention") continue;
    refuseSetting("an entry of " + settings.describe("layer_types"), type, "full_attention, sliding_attention");
  }
}

Config readJsonConfig(const Checkpoint& checkpoint) {
  const Settings outer(checkpoint.config.get(), (checkpoint.folder / "config.json").string());
  const Settings settings = outer.has("text_config") ? outer.section("text_config") : outer;
  const Settings& typed = settings.has("model_type") ? settings : outer;
  const Family& family =
      findFamily(&Family::modelType, typed.text("model_type").value_or("missing"), typed.describe("model_type"));
  refuseOtherAttention(settings);
  Config config = family.configure(settings);
  config.family = &family;
  config.tiedEmbeddings |= outer.flag("tie_word_embeddings").value_or(false);
  return config;
}

void checkProportions(const Config& config, const Checkpoint& checkpoint) {
  const auto require = [&](bool fits, const std::string& cause) {
    if (fits) return;
    fail(ErrorKind::kInvalidInput, "the settings of {} do not fit together: {}. Correct them, or download it again.",
         checkpoint.path.string(), cause);
  };
  require(config.headDim >= 1 && config.headDim <= kMaxCount,
          fmt::format("a head has {} channels, and 1 to {} work", config.headDim, kMaxCount));
  require(config.heads % config.kvHeads == 0,
          fmt::format("{} query heads cannot share {} key-value heads", config.heads, config.kvHeads));
  require(!config.rope || config.headDim % 2 == 0,
          fmt::format("rope turns pairs of channels, but a head has {}", config.headDim));
  require(config.experts.chosen <= config.experts.count,
          fmt::format("a token cannot choose {} of {} experts", config.experts.chosen, config.experts.count));
}

}  // namespace

Config readConfig(const Checkpoint& checkpoint) {
  Config config = checkpoint.gguf ? readGgufConfig(checkpoint) : readJsonConfig(checkpoint);
  checkProportions(config, checkpoint);
  return config;
}

Config readDecoderConfig(const Settings& settings, const DecoderDefaults& defaults) {
  Config config;
  config.vocabulary = settings.size("vocab_size", kMaxChannels).value_or(defaults.vocabulary);
  config.context = settings.size("max_position_embeddings", kMaxContext).value_or(defaults.context);
  config.width = settings.size("hidden_size", kMaxChannels).value_or(defaults.width);
  config.hidden = settings.size("intermediate_size", kMaxChannels).value_or(defaults.hidden);
  config.heads = settings.size("num_attention_heads", kMaxCount).value_or(defaults.heads);
  const int kvHeads = settings.isNull("num_key_value_heads") ? config.heads : defaults.kvHeads.value_or(config.heads);
  config.kvHeads = settings.size("num_key_value_heads", kMaxCount).value_or(kvHeads);
  config.headDim =
      settings.size("head_dim", kMaxCount).value_or(defaults.headDim.value_or(config.width / config.heads));
  config.epsilon = static_cast<float>(settings.positive("rms_norm_eps").value_or(1e-6));
  config.activation = readActivation(settings, "hidden_act", Activation::kSilu);
  config.tiedEmbeddings = settings.flag("tie_word_embeddings").value_or(false);
  config.rope = readRopeSettings(settings, config.context);
  config.layers = plainLayers(settings.size("num_hidden_layers", kMaxCount).value_or(defaults.layers), config.headDim);
  return config;
}

Activation readActivation(const Settings& settings, std::string_view key, Activation fallback) {
  const std::optional<std::string> name = settings.text(key);
  if (!name) return fallback;
  std::string known;
  for (const NamedActivation& entry : kActivations) {
    if (entry.name == *name) return entry.activation;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", entry.name);
  }
  refuseSetting(settings.describe(key), *name, known);
}

std::vector<LayerConfig> plainLayers(int count, int headDim) {
  return {static_cast<size_t>(count), LayerConfig{.scoreScale = static_cast<float>(1 / std::sqrt(headDim))}};
}

void readWindows(const Settings& settings, int64_t firstSliding, Config& config) {
  if (settings.isNull("sliding_window")) return;
  const int window = settings.size("sliding_window", kMaxContext).value_or(kDefaultWindow);
  const std::vector<std::string> types = settings.texts("layer_types");
  if (!types.empty() && types.size() != config.layers.size()) {
    fail(ErrorKind::kInvalidInput, "{} has {} entries for {} layers. Give one for each.",
         settings.describe("layer_types"), types.size(), config.layers.size());
  }
  for (int index = 0; index < std::ssize(config.layers); ++index) {
    const bool slides = types.empty() ? index >= firstSliding : types[index] == "sliding_attention";
    config.layers[index].window = slides ? window : 0;
  }
}

}  // namespace reprise
