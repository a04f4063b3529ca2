// Qwen2 is Llama with biases on the queries, keys and values, and optionally a sliding window in its later layers.

#include "models/family.h"

namespace reprise {
namespace {

Config configureQwen2(const Settings& settings) {
  Config config = readDecoderConfig(settings, {.vocabulary = 151936, .context = 32768, .hidden = 22016, .kvHeads = 32});
  config.qkvBias = true;
  readQwenWindows(settings, config);
  return config;
}

}  // namespace

void readQwenWindows(const Settings& settings, Config& config) {
  if (!settings.flag("use_sliding_window").value_or(false)) return;
  readWindows(settings, settings.integer("max_window_layers").value_or(28), config);
}

const Family kQwen2 = {"Qwen2",        {"qwen2"},  "qwen2",
                       configureQwen2, writeLlama, {.exports = true, .freeHeadDim = false}};

}  // namespace reprise
