#include "models/generation_defaults.h"

#include <algorithm>
#include <array>
#include <limits>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "formats/checkpoint.h"
#include "models/config.h"

namespace reprise {
namespace {

constexpr auto kEndTokenKeys = std::to_array<std::string_view>(
    {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"});

struct SamplingKey {
  std::string_view json;
  std::string_view gguf;
  double min;
  double max;
};
constexpr double kAboveZero = std::numeric_limits<float>::min();
constexpr SamplingKey kTopK = {"top_k", "general.sampling.top_k", -1, kMaxChannels};

struct RealSetting {
  std::optional<float> SamplingDefaults::*field;
  SamplingKey key;
};
constexpr auto kRealSettings = std::to_array<RealSetting>({
    {&SamplingDefaults::temperature, {"temperature", "general.sampling.temp", 0, 100}},
    {&SamplingDefaults::topP, {"top_p", "general.sampling.top_p", kAboveZero, 1}},
    {&SamplingDefaults::minP, {"min_p", "general.sampling.min_p", 0, 1}},
    {&SamplingDefaults::repetitionPenalty, {"repetition_penalty", "general.sampling.penalty_repeat", 0.01, 100}},
});

std::optional<double> readSetting(const Checkpoint& checkpoint, const SamplingKey& key) {
  const std::optional<double> value =
      checkpoint.gguf ? checkpoint.gguf->getFloat(key.gguf) : generationSettings(checkpoint).number(key.json);
  if (!value || (*value >= key.min && *value <= key.max)) return value;
  logWarning("{} suggests a {} of {}, which is out of range and ignored.", checkpoint.path.string(), key.json, *value);
  return std::nullopt;
}

std::set<int64_t> statedEndTokens(const Checkpoint& checkpoint) {
  std::set<int64_t> ids;
  if (checkpoint.gguf) {
    for (const std::string_view key : kEndTokenKeys) {
      if (const std::optional<int64_t> id = checkpoint.gguf->getInteger(key)) ids.insert(*id);
    }
    return ids;
  }
  const Settings config = outerSettings(checkpoint);
  for (const Settings& settings : {config, config.section("text_config"), generationSettings(checkpoint)}) {
    for (const int64_t id : settings.integers("eos_token_id")) ids.insert(id);
  }
  return ids;
}

}  // namespace

std::vector<int32_t> readEndTokens(const Checkpoint& checkpoint, int vocabularySize) {
  std::vector<int32_t> tokens;
  for (const int64_t id : statedEndTokens(checkpoint)) {
    if (id >= 0 && id < vocabularySize) tokens.push_back(static_cast<int32_t>(id));
  }
  return tokens;
}

SamplingDefaults readSamplingDefaults(const Checkpoint& checkpoint) {
  SamplingDefaults sampling;
  for (const auto& [field, key] : kRealSettings) {
    if (const std::optional<double> value = readSetting(checkpoint, key)) sampling.*field = static_cast<float>(*value);
  }
  // -1 is a common way to say that there is no limit.
  if (const std::optional<double> topK = readSetting(checkpoint, kTopK)) {
    sampling.topK = std::max(static_cast<int>(*topK), 0);
  }
  if (generationSettings(checkpoint).flag("do_sample") == false) sampling.temperature = 0;
  return sampling;
}

void writeEndTokens(std::span<const int32_t> tokens, GgufMetadata& metadata) {
  for (const int32_t token : tokens) {
    const auto holdsToken = [&](std::string_view key) { return metadata.getInteger(key) == token; };
    if (std::ranges::any_of(kEndTokenKeys, holdsToken)) continue;
    const auto* free = std::ranges::find_if(kEndTokenKeys, [&](auto key) { return !metadata.contains(key); });
    if (free == kEndTokenKeys.end()) {
      fail(ErrorKind::kUnsupported,
           "a GGUF cannot carry more than {} end tokens. Shorten eos_token_id in the model's config files, or run it "
           "from its folder with --weights.",
           kEndTokenKeys.size());
    }
    metadata.setUint32(*free, token);
  }
}

void writeSamplingDefaults(const SamplingDefaults& sampling, GgufMetadata& metadata) {
  for (const auto& [field, key] : kRealSettings) {
    if (const std::optional<float> value = sampling.*field) metadata.setFloat(key.gguf, *value);
  }
  if (sampling.topK) metadata.setUint32(kTopK.gguf, *sampling.topK);
}

}  // namespace reprise
