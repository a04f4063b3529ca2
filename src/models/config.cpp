#include "models/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/words.h"
#include "formats/checkpoint.h"
#include "models/draft_head.h"
#include "models/family.h"
#include "models/gguf_config.h"

namespace reprise {
namespace {

constexpr int kDefaultWindow = 4096;

struct NamedActivation {
  std::string_view name;
  Activation activation;
};
constexpr std::array<NamedActivation, 7> kActivations = {{
    {"silu", Activation::kSilu},
    {"swish", Activation::kSilu},
    {"gelu_new", Activation::kGeluTanh},
    {"gelu_fast", Activation::kGeluTanh},
    {"gelu_pytorch_tanh", Activation::kGeluTanh},
    {"gelu_python_tanh", Activation::kGeluTanh},
    {"relu2", Activation::kReluSquared},
}};

std::vector<std::string> readAttentionTypes(const Settings& settings, const Config& config) {
  return readLayerTypes(settings, "layer_types", config.layers.size(), {"full_attention", "sliding_attention"});
}

// With tied embeddings, a classifier's body would load as a language model and talk nonsense.
void refuseOtherHeads(const Settings& settings) {
  for (const std::string& name : settings.texts("architectures")) {
    if (name.ends_with("Classification") || name.ends_with("RewardModel") || name.ends_with("QuestionAnswering")) {
      refuseSetting("an entry of " + settings.describe("architectures"), name, "models that generate text");
    }
  }
}

std::optional<int> readSpokenLayer(const Settings& outer, int layers) {
  if (!hasTalker(outer)) return std::nullopt;
  const Settings talker = outer.section("talker_config");
  constexpr std::string_view kKey = "accept_hidden_layer";
  return checkedSize(talker.describe(kKey), talker.integer(kKey).value_or(18), layers - 1) - 1;
}

Config readJsonConfig(const Checkpoint& checkpoint) {
  const Settings outer = outerSettings(checkpoint);
  const Settings thinker = thinkerSettings(checkpoint);
  const Settings settings = thinker.has("text_config") ? thinker.section("text_config") : thinker;
  const Settings& typed = settings.has("model_type") ? settings : outer;
  const Family& family = familyOfModelType(typed.text("model_type").value_or("missing"), typed.describe("model_type"));
  if (settings.flag("is_causal") == false) refuseSetting(settings.describe("is_causal"), "false", "causal attention");
  refuseOtherHeads(outer);
  Config config = family.configure(settings);
  config.family = &family;
  config.tiedEmbeddings |= outer.flag("tie_word_embeddings").value_or(false);
  config.spokenLayer = readSpokenLayer(outer, static_cast<int>(config.layers.size()));
  return config;
}

}  // namespace

Settings outerSettings(const Checkpoint& files) {
  return {files.config.get(), (files.folder / "config.json").string()};
}

Settings thinkerSettings(const Checkpoint& files) {
  const Settings outer = outerSettings(files);
  return outer.has("thinker_config") ? outer.section("thinker_config") : outer;
}

Settings generationSettings(const Checkpoint& files) {
  return {files.generationConfig.get(), (files.folder / "generation_config.json").string()};
}

bool hasTalker(const Settings& outer) {
  return outer.text("model_type") == "qwen3_omni_moe" && outer.has("talker_config") &&
         outer.flag("enable_audio_output") != false;
}

void checkProportions(const Config& config, const Checkpoint& checkpoint) {
  const auto require = [&](bool fits, const std::string& cause) {
    if (fits) return;
    fail(ErrorKind::kInvalidInput, "the settings of {} do not fit together: {}. Correct them, or download it again.",
         checkpoint.path.string(), cause);
  };
  require(config.experts.chosen <= config.experts.count,
          fmt::format("a token cannot choose {} of {} experts", config.experts.chosen, config.experts.count));
  if (config.heads == 0) return;
  require(config.headDim >= 1 && config.headDim <= kMaxCount,
          fmt::format("a head has {} channels, and 1 to {} work", config.headDim, kMaxCount));
  require(config.kvHeads >= 1 && config.heads % config.kvHeads == 0,
          fmt::format("{} query heads cannot share {} key-value heads", config.heads, config.kvHeads));
  require(!config.rope || config.headDim % 2 == 0,
          fmt::format("rope turns pairs of channels, but a head has {}", config.headDim));
}

Config readConfig(const Checkpoint& checkpoint) {
  if (isEagleHead(checkpoint)) {
    fail(ErrorKind::kInvalidInput,
         "{} is a draft head, which cannot run on its own. Give it as the draft of the model that it was trained for.",
         checkpoint.path.string());
  }
  Config config = checkpoint.gguf ? readGgufConfig(checkpoint) : readJsonConfig(checkpoint);
  checkProportions(config, checkpoint);
  return config;
}

void refuseSizesByLayer(const Settings& settings) {
  if (settings.section("per_layer_config").empty()) return;
  refuseSetting(settings.describe("per_layer_config"), "set", "the same sizes in every layer");
}

Config readDecoderSizes(const Settings& settings, const DecoderDefaults& defaults) {
  if (!defaults.sizesByLayer) refuseSizesByLayer(settings);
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
  config.epsilon = static_cast<float>(settings.positive("rms_norm_eps").value_or(defaults.epsilon));
  config.tiedEmbeddings = settings.flag("tie_word_embeddings").value_or(defaults.tiedEmbeddings);
  config.layers = plainLayers(settings.size("num_hidden_layers", kMaxCount).value_or(defaults.layers), config.headDim);
  return config;
}

Config readDecoderConfig(const Settings& settings, const DecoderDefaults& defaults) {
  Config config = readDecoderSizes(settings, defaults);
  readAttentionTypes(settings, config);
  config.activation = readActivation(settings, "hidden_act", Activation::kSilu);
  config.rope = readRopeSettings(settings, config.context);
  return config;
}

Activation readActivation(const Settings& settings, std::string_view key, Activation fallback) {
  const std::optional<std::string> name = settings.text(key);
  if (!name) return fallback;
  for (const NamedActivation& entry : kActivations) {
    if (entry.name == *name) return entry.activation;
  }
  refuseSetting(settings.describe(key), *name, listed(kActivations, ", ", &NamedActivation::name));
}

ExpertsConfig readExperts(const Settings& settings, std::string_view countKey, const ExpertsConfig& defaults) {
  return {.count = settings.size(countKey, kMaxCount).value_or(defaults.count),
          .chosen = settings.size("num_experts_per_tok", kMaxCount).value_or(defaults.chosen),
          .hidden = settings.size("moe_intermediate_size", kMaxChannels).value_or(defaults.hidden),
          .renormalize = settings.flag("norm_topk_prob").value_or(defaults.renormalize)};
}

std::vector<LayerConfig> plainLayers(int count, int headDim) {
  return {static_cast<size_t>(count), LayerConfig{.scoreScale = static_cast<float>(1 / std::sqrt(headDim))}};
}

std::vector<std::string> readLayerTypes(const Settings& settings, std::string_view key, size_t layers,
                                        std::initializer_list<std::string_view> known) {
  std::vector<std::string> types = settings.texts(key);
  for (const std::string& type : types) {
    if (std::ranges::find(known, type) != known.end()) continue;
    refuseSetting("an entry of " + settings.describe(key), type, listed(known));
  }
  if (!types.empty() && types.size() != layers) {
    fail(ErrorKind::kInvalidInput, "{} has {} entries for {} layers. Give one for each.", settings.describe(key),
         types.size(), layers);
  }
  return types;
}

void readWindows(const Settings& settings, int64_t firstSliding, Config& config) {
  if (settings.isNull("sliding_window")) return;
  const int window = settings.size("sliding_window", kMaxContext).value_or(kDefaultWindow);
  const std::vector<std::string> types = readAttentionTypes(settings, config);
  for (int index = 0; index < std::ssize(config.layers); ++index) {
    const bool slides = types.empty() ? index >= firstSliding : types[index] == "sliding_attention";
    config.layers[index].window = slides ? window : 0;
  }
}

}  // namespace reprise
