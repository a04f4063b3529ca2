#include "models/adapter_files.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/utf8.h"
#include "formats/checkpoint.h"
#include "formats/safetensors.h"
#include "models/settings.h"
#include "text/bpe/regex.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPeftWeights = "adapter_model.safetensors";
constexpr std::string_view kEdgeWeights = "processed_adapter_model.safetensors";
constexpr std::string_view kDown = ".lora_A.weight";
constexpr std::string_view kUp = ".lora_B.weight";
constexpr std::string_view kMergeIt = "Merge the adapter into its model with PEFT's merge_and_unload, and run that.";
constexpr int kMaxRank = 1024;

// Settings that change what an adapter computes, unless they are false, null or empty.
constexpr auto kLacking = std::to_array<std::string_view>(
    {"use_dora", "modules_to_save", "lora_bias", "trainable_token_indices", "target_parameters", "layer_replication",
     "alora_invocation_tokens", "use_qalora", "use_bdlora", "arrow_config", "kasa_config"});
// Others, such as PiSSA and LoftQ, also rewrite the model's own weights.
constexpr auto kPlainInitializers = std::to_array<std::string_view>({"gaussian", "eva", "orthogonal"});

fs::path findWeights(const fs::path& path) {
  if (!isPresent(path)) {
    fail(ErrorKind::kNotFound, "there is no adapter at {}. Give the folder that PEFT saved.", path.string());
  }
  fs::path file = path;
  if (is_directory(path)) {
    const std::array<fs::path, 3> known = {path / kPeftWeights, path / kEdgeWeights, path / "adapter_model.bin"};
    const auto found = std::ranges::find_if(known, isPresent);
    if (found == known.end()) {
      fail(ErrorKind::kNotFound, "{} has no {}. Give the folder that PEFT saved.", path.string(), kPeftWeights);
    }
    file = *found;
  }
  if (hasPickleName(file)) {
    fail(ErrorKind::kUnsupported, "{} is a pickle, which can run code. Save the adapter again as {}.", file.string(),
         kPeftWeights);
  }
  if (file.extension() != ".safetensors") {
    fail(ErrorKind::kUnsupported, "{} is not a .safetensors file. Give the folder that PEFT saved.", file.string());
  }
  return file;
}

void refuseLackingFeatures(const Json& config, const Settings& settings) {
  const auto refuse = [&](std::string_view key) {
    fail(ErrorKind::kUnsupported, "{} is {}, but only plain LoRA on linear layers works. {}", settings.describe(key),
         printable(config.at(std::string(key)).dump()), kMergeIt);
  };
  if (settings.text("peft_type").value_or("LORA") != "LORA") refuse("peft_type");
  if (settings.text("bias").value_or("none") != "none") refuse("bias");
  for (const std::string_view key : kLacking) {
    const auto value = config.find(std::string(key));
    if (value != config.end() && !value->empty() && *value != false) refuse(key);
  }
  const auto initializer = config.find("init_lora_weights");
  if (initializer != config.end() && initializer->is_string() &&
      std::ranges::count(kPlainInitializers, initializer->get<std::string>()) == 0) {
    refuse("init_lora_weights");
  }
}

// rank_pattern or alpha_pattern: its keys are regular expressions for the end of a module's name, and the first wins.
class Patterns {
 public:
  Patterns(const Settings& config, std::string_view name) : section_(config.section(name)), keys_(section_.keys()) {
    for (size_t index = 0; index < keys_.size(); ++index) {
      blamingKey(index, [&] { expressions_.emplace_back(fmt::format(R"(^(?:.*\.)?(?:{})$)", keys_[index])); });
    }
  }

  const Settings& section() const { return section_; }

  std::optional<std::string> keyFor(std::string_view module) const {
    for (size_t index = 0; index < keys_.size(); ++index) {
      bool matches = false;
      blamingKey(index, [&] { matches = !expressions_[index].findAll(module).empty(); });
      if (matches) return keys_[index];
    }
    return std::nullopt;
  }

 private:
  template <class Body>
  void blamingKey(size_t index, Body body) const {
    try {
      body();
    } catch (const Error& /*error*/) {
      fail(ErrorKind::kInvalidInput, "the key {} is a malformed or too costly regular expression. Correct it.",
           section_.describe(printable(keys_[index])));
    }
  }

  Settings section_;
  std::vector<std::string> keys_;
  std::vector<Regex> expressions_;
};

// Each module's rank and scale, with PEFT's defaults.
struct AdapterScaling {
  explicit AdapterScaling(const Settings& config)
      : rank(config.size("r", kMaxRank).value_or(8)),
        alpha(config.number("lora_alpha").value_or(8)),
        stabilized(config.flag("use_rslora").value_or(false)),
        ranks(config, "rank_pattern"),
        alphas(config, "alpha_pattern") {}

  int rankOf(std::string_view module) const {
    const std::optional<std::string> key = ranks.keyFor(module);
    return key ? ranks.section().size(*key, kMaxRank).value_or(rank) : rank;
  }
  double scaleOf(std::string_view module) const {
    const std::optional<std::string> key = alphas.keyFor(module);
    const double ownAlpha = key ? alphas.section().number(*key).value_or(alpha) : alpha;
    const double ownRank = rankOf(module);
    return ownAlpha / (stabilized ? std::sqrt(ownRank) : ownRank);
  }

  int rank;
  double alpha;
  bool stabilized;
  Patterns ranks;
  Patterns alphas;
};

std::string moduleOf(std::string_view name, std::string_view suffix) {
  constexpr std::string_view kWrapper = "base_model.model.";
  name.remove_suffix(suffix.size());
  if (name.starts_with(kWrapper)) name.remove_prefix(kWrapper.size());
  return std::string(name);
}

// Sorts the tensors by module. A missing half of an update is left without rows.
StoredAdapter readTensors(const fs::path& file) {
  const Safetensors stored = readSafetensors(file);
  for (const auto& [name, type] : stored.unreadable) {
    refuseSetting(fmt::format("the type of tensor {} in {}", printable(name), file.string()), type, "F32, F16, BF16");
  }
  StoredAdapter adapter{file};
  for (const auto& [name, tensor] : stored.tensors) {
    const bool isFactor = name.ends_with(kDown) || name.ends_with(kUp);
    const bool isCopy = name.ends_with(".weight") && name.find(".lora_") == std::string::npos;
    if (tensor.shape.size() != 2 || !(isFactor || isCopy)) {
      fail(ErrorKind::kUnsupported, "{} has the tensor {}, but only lora_A and lora_B of linear layers work. {}",
           file.string(), printable(name), kMergeIt);
    }
    constexpr std::string_view kWrapped = ".base_layer.weight";
    Matrix& place = name.ends_with(kDown) ? adapter.updates[moduleOf(name, kDown)].down
                    : name.ends_with(kUp)
                        ? adapter.updates[moduleOf(name, kUp)].up
                        : adapter.copies[moduleOf(name, name.ends_with(kWrapped) ? kWrapped : ".weight")];
    if (place.rows() > 0) {
      fail(ErrorKind::kInvalidInput, "{} has {} under two names. Save it again.", file.string(), printable(name));
    }
    place = Matrix(tensor);
  }
  if (adapter.updates.empty()) {
    fail(ErrorKind::kInvalidInput, "{} has no lora_A and lora_B tensors, so it would change nothing. Save it again.",
         file.string());
  }
  return adapter;
}

}  // namespace

StoredAdapter readAdapter(const fs::path& path) {
  const fs::path file = findWeights(path);
  // Edge-LLM's exporter transposes both factors, multiplies lora_B by lora_alpha / r whatever else the config says, and
  // copies that config to config.json. Its runtime needs only the tensors, so they may come alone.
  const bool exported = file.filename() == kEdgeWeights;
  const fs::path configFile = file.parent_path() / (exported ? "config.json" : "adapter_config.json");
  const bool configured = !exported || isPresent(configFile);
  const Json config = configured ? readJsonObject(configFile) : Json::object();
  const Settings settings(&config, configFile.string());
  refuseLackingFeatures(config, settings);
  const AdapterScaling scaling(settings);

  StoredAdapter adapter = readTensors(file);
  for (auto& [module, update] : adapter.updates) {
    if (update.down.rows() == 0 || update.up.rows() == 0) {
      fail(ErrorKind::kInvalidInput, "{} lacks lora_{} of {}. Save the adapter again.", file.string(),
           update.down.rows() == 0 ? 'A' : 'B', printable(module));
    }
    double scale = scaling.scaleOf(module);
    if (exported) {
      update = {update.down.transposed(), update.up.transposed()};
      scale = scaling.alpha == 0 ? 0 : scale / (scaling.alpha / scaling.rank);
    }
    const std::string what = fmt::format("{} in {}", printable(module), file.string());
    const int rank = !exported || settings.has("r") ? scaling.rankOf(module)
                                                    : checkedSize("the rank of " + what, update.down.rows(), kMaxRank);
    if (update.down.rows() != rank || update.up.cols() != rank) {
      fail(ErrorKind::kInvalidInput,
           "lora_A and lora_B of {} have the ranks {} and {}, but should have {}. Check that {} belongs to them.", what,
           update.down.rows(), update.up.cols(), rank, configFile.filename().string());
    }
    update.scale = static_cast<float>(std::copysign(checkedPositive("the scale of " + what, std::abs(scale)), scale));
  }
  return adapter;
}

}  // namespace reprise
