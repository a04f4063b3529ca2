// Qwen3-MoE is Qwen3 with a mixture of experts in place of most feed-forward layers.

#include "models/family.h"

namespace reprise {
namespace {

Config configureQwen3Moe(const Settings& settings) {
  Config config = readDecoderConfig(
      settings, {.vocabulary = 151936, .context = 32768, .width = 2048, .hidden = 6144, .layers = 24, .kvHeads = 4});
  config.qkvBias = config.outputBias = settings.flag("attention_bias").value_or(false);
  if (settings.flag("use_sliding_window").value_or(false)) readWindows(settings, 0, config);
  readQwenExperts(settings, {.count = 128, .chosen = 8, .hidden = 768}, config);
  return config;
}

Value qwen3MoeLayer(ModelBuilder& b, const LayerConfig& config, const Weights& layer, Value x) {
  x = x + qwen3Attention(b, config, layer["self_attn"], b.rmsNorm(x, layer["input_layernorm"]));
  const Value h = b.rmsNorm(x, layer["post_attention_layernorm"]);
  return x + (config.sparse ? b.experts(h, layer["mlp"]) : b.gatedMlp(h, layer["mlp"]));
}

}  // namespace

void readQwenExperts(const Settings& settings, const ExpertsConfig& defaults, Config& config) {
  const std::string_view countKey = settings.has("num_local_experts") ? "num_local_experts" : "num_experts";
  config.experts = readExperts(settings, countKey, defaults);
  const int step = settings.size("decoder_sparse_step", kMaxCount).value_or(1);
  for (int index = step - 1; index < std::ssize(config.layers); index += step) config.layers[index].sparse = true;
  for (const int64_t index : settings.integers("mlp_only_layers")) {
    if (index >= 0 && index < std::ssize(config.layers)) config.layers[index].sparse = false;
  }
}

Value expertsWithShared(ModelBuilder& b, const Weights& mlp, Value x, int sharedHidden) {
  const Matrix gateRow = mlp["shared_expert_gate"].matrix(1, x.width, WeightRole::kExact);
  const Value gate = b.ops().linear(x, {gateRow, {}, WeightRole::kExact}, Activation::kSigmoid);
  const Value shared = b.gatedMlp(x, mlp["shared_expert"], sharedHidden) * gate;
  return shared + b.experts(x, mlp);
}

Value writeQwen3Moe(ModelBuilder& b, const Weights& model) { return b.decoder(model, qwen3MoeLayer); }

const Family kQwen3Moe = {"Qwen3-MoE",       {"qwen3_moe"}, "qwen3moe",
                          configureQwen3Moe, writeQwen3Moe, {.exports = true, .experts = true}};

}  // namespace reprise
