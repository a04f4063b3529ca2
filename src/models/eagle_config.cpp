#include "models/eagle_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "formats/checkpoint.h"
#include "models/draft_head.h"
#include "models/family.h"

namespace reprise {
namespace {

constexpr std::string_view kKindKey = "speculators_model_type";
constexpr std::string_view kTapsKey = "eagle_aux_hidden_state_layer_ids";

// Switches that NVIDIA's exports carry in eagle_config, with the value that makes a plain EAGLE-3.
constexpr auto kFixedSwitches = std::to_array<std::pair<std::string_view, bool>>({
    {"use_aux_hidden_state", true},
    {"use_input_layernorm_in_first_layer", true},
    {"use_last_layernorm", true},
    {"use_mtp_layernorm", false},
});

[[noreturn]] void refuseTarget(const std::string& cause) {
  fail(ErrorKind::kInvalidInput, "the draft head does not fit the model: {}. Use a head that was trained for it.",
       cause);
}

void refuseOtherKinds(const Checkpoint& head, const Settings& settings) {
  if (head.gguf) {
    fail(ErrorKind::kUnsupported, "{} is a GGUF, and draft heads are read from safetensors. Use the head's folder.",
         head.path.string());
  }
  if (const std::string kind = settings.text(kKindKey).value_or("eagle3"); kind != "eagle3") {
    refuseSetting(settings.describe(kKindKey), kind, "eagle3");
  }
  if (std::ranges::none_of(head.tensors,
                           [](const auto& entry) { return entry.first.ends_with(".hidden_norm.weight"); })) {
    fail(ErrorKind::kUnsupported, "{} has no hidden_norm, so it is no EAGLE-3 head. EAGLE-1 and 2 are not supported.",
         head.path.string());
  }
  const Settings options = settings.section("eagle_config");
  for (const auto& [key, plain] : kFixedSwitches) {
    if (options.flag(key) == !plain) {
      refuseSetting(options.describe(key), fmt::format("{}", !plain), fmt::format("{}", plain));
    }
  }
}

Config readDecoder(const Checkpoint& head, const Settings& settings, const Config& target) {
  const bool nested = settings.has("transformer_layer_config");
  const Settings layers = nested ? settings.section("transformer_layer_config") : settings;
  const std::string type = layers.text("model_type").value_or(nested ? "qwen3" : "llama");
  if (type != "llama" && type != "qwen3") refuseSetting(layers.describe("model_type"), type, "llama, qwen3");
  const Family& family = type == "llama" ? kLlama : kQwen3;
  Config config = family.configure(layers);
  config.family = &family;
  if (!nested && !layers.has("num_hidden_layers")) config.layers.resize(1);
  if (type == "llama" && layers.has("sliding_window")) readWindows(layers, kMaxCount, config);
  checkProportions(config, head);

  if (config.vocabulary != target.vocabulary) {
    refuseTarget(fmt::format("{} is {}, but the model has {} tokens", layers.describe("vocab_size"), config.vocabulary,
                             target.vocabulary));
  }
  const std::optional<int> stated = settings.size("target_hidden_size", kMaxChannels);
  if (const int width = stated.value_or(config.width); width != target.width) {
    refuseTarget(fmt::format("{} is {}, but the model has {} channels",
                             stated ? settings.describe("target_hidden_size") : layers.describe("hidden_size"), width,
                             target.width));
  }
  return config;
}

// speculators names the layers whose inputs are read. Under eagle_config, SpecForge and NVIDIA name those whose outputs
// are. The rows are joined in the order of the layers, however they are listed.
std::vector<int> readTaps(const Settings& settings, int layers) {
  const Settings options = settings.section("eagle_config");
  const bool outputs = !settings.has(kTapsKey);
  const Settings& holder = outputs ? options : settings;
  std::vector<int64_t> ids = holder.integers(kTapsKey);
  const bool stated = !ids.empty();
  if (!stated) ids = {2, layers / 2, layers - 3};
  const int shift = stated && outputs ? 1 : 0;
  std::ranges::sort(ids);
  if (ids.front() < 0 || ids.back() > layers - shift || std::ranges::adjacent_find(ids) != ids.end()) {
    refuseTarget(fmt::format("{} {} [{}], which are not distinct layers among the model's {}",
                             holder.describe(kTapsKey), stated ? "is" : "is missing and defaults to",
                             fmt::join(ids, ", "), layers));
  }
  std::vector<int> taps(ids.size());
  std::ranges::transform(ids, taps.begin(), [&](int64_t id) { return static_cast<int>(id) + shift; });
  return taps;
}

// d2t holds how far each of the target's ids lies from the head's own.
std::vector<int32_t> readTargetTokens(const Checkpoint& head, const Settings& settings, int vocabulary) {
  const int count = settings.size("draft_vocab_size", vocabulary).value_or(vocabulary);
  std::vector<int32_t> tokens(count);
  std::iota(tokens.begin(), tokens.end(), 0);
  if (count == vocabulary) return tokens;
  const auto offsets = head.integerLists.find("d2t");
  if (offsets == head.integerLists.end() || std::ssize(offsets->second) != count) {
    fail(ErrorKind::kInvalidInput,
         "{} drafts {} of the model's {} tokens, but has no d2t of as many integers to say which. Download it again.",
         head.path.string(), count, vocabulary);
  }
  for (int32_t& token : tokens) {
    const int64_t offset = offsets->second[token];
    if (offset < -token || offset >= vocabulary - token) {
      refuseTarget(fmt::format("entry {} of d2t in {} leads outside the model's {} tokens", token, head.path.string(),
                               vocabulary));
    }
    token += static_cast<int32_t>(offset);
  }
  return tokens;
}

}  // namespace

// The original layout calls itself a Llama, so only its tensors give it away.
bool isEagleHead(const Checkpoint& checkpoint) {
  if (checkpoint.gguf) return checkpoint.gguf->getString("general.architecture") == "eagle3";
  return outerSettings(checkpoint).has(kKindKey) || checkpoint.tensors.contains("fc.weight") ||
         checkpoint.tensors.contains("model.fc.weight");
}

EagleConfig readEagleConfig(const Checkpoint& head, const Config& target) {
  const Settings settings = outerSettings(head);
  refuseOtherKinds(head, settings);
  const auto isOn = [&](std::string_view key) {
    return settings.flag(key).value_or(settings.section("eagle_config").flag(key).value_or(false));
  };
  return {.decoder = readDecoder(head, settings, target),
          .taps = readTaps(settings, static_cast<int>(target.layers.size())),
          .targetTokens = readTargetTokens(head, settings, target.vocabulary),
          .normBeforeFc = isOn("norm_before_fc"),
          .normOfEachTap = isOn("fc_norm"),
          .normBeforeResidual = isOn("norm_before_residual"),
          .normOutput = isOn("norm_output")};
}

}  // namespace reprise
