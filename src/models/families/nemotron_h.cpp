// Nemotron-H: Mamba's frame, in which each layer's one mixer is Mamba-2 (M), attention without positions (*), an
// ungated feed-forward layer with a squared ReLU (-), or a mixture of such experts (E).

#include <map>

#include "models/families/mamba2_mixer.h"

namespace reprise {
namespace {

struct NemotronConfig {
  std::string pattern;  // a letter for each layer
  Mamba2Config mamba;
  int sharedHidden = 0;  // inside the expert that every token uses
  int latent = 0;        // the narrower width that the routed experts work in; 0 for the model's
  float routedScale = 1;
};

std::string readPattern(const Settings& settings) {
  const std::map<std::string, char> letters = {{"mamba", 'M'},     {"linear_attention", 'M'},
                                               {"attention", '*'}, {"full_attention", '*'},
                                               {"mlp", '-'},       {"moe", 'E'}};
  std::string_view key = settings.has("layer_types") ? "layer_types" : "layers_block_type";
  std::string pattern;
  for (const std::string& type : settings.texts(key)) {
    if (!letters.contains(type))
      refuseSetting("an entry of " + settings.describe(key), type, "mamba, attention, mlp, moe");
    pattern += letters.at(type);
  }
  if (!settings.has(key)) {
    key = "hybrid_override_pattern";
    pattern = settings.text(key).value_or("ME*-");
  }
  checkedSize("the length of " + settings.describe(key), std::ssize(pattern), kMaxCount);
  if (pattern.find_first_not_of("M*-E") != std::string::npos)
    refuseSetting(settings.describe(key), pattern, "the letters M, *, - and E");
  return pattern;
}

void readMixture(const Settings& settings, Config& config, NemotronConfig& own) {
  if (settings.size("n_group", kMaxCount).value_or(1) != settings.size("topk_group", kMaxCount).value_or(1)) {
    refuseSetting(settings.describe("n_group"), "not topk_group", "a choice among all experts");
  }
  const std::string_view countKey = settings.has("num_local_experts") ? "num_local_experts" : "n_routed_experts";
  config.experts = readExperts(settings, countKey, {.count = 8, .chosen = 2, .hidden = 7688, .renormalize = true});
  own.sharedHidden = settings.size("moe_shared_expert_intermediate_size", kMaxChannels).value_or(7688);
  own.latent = settings.size("moe_latent_size", kMaxChannels).value_or(0);
  own.routedScale = static_cast<float>(settings.positive("routed_scaling_factor").value_or(1));
}

Config configureNemotron(const Settings& settings) {
  // transformers ignores these two, and the code published with the checkpoints does not.
  if (settings.flag("attention_bias") == true) refuseSetting(settings.describe("attention_bias"), "true", "false");
  if (settings.has("sliding_window")) refuseSetting(settings.describe("sliding_window"), "set", "null");
  const int headDim = settings.size("attention_head_dim", kMaxCount).value_or(128);
  Config config = readDecoderSizes(
      settings, {.vocabulary = 131072, .context = 4096, .hidden = 21504, .kvHeads = 8, .headDim = headDim});
  config.epsilon = static_cast<float>(settings.positive("layer_norm_epsilon").value_or(1e-5));
  config.activation = readActivation(settings, "mlp_hidden_act", Activation::kReluSquared);
  config.mlpBias = settings.flag("mlp_bias").value_or(false);
  NemotronConfig own{readPattern(settings), readMamba2(settings, {.heads = "mamba_num_heads",
                                                                  .groups = {"mamba_n_groups", "n_groups"},
                                                                  .state = "ssm_state_size",
                                                                  .taps = {"mamba_d_conv", "conv_kernel"},
                                                                  .activation = "mamba_hidden_act",
                                                                  .convBias = {"mamba_conv_bias", "use_conv_bias"},
                                                                  .stepLimit = {"mamba_dt_limit", "time_step_limit"},
                                                                  .headDim = "mamba_head_dim"})};
  config.layers = plainLayers(static_cast<int>(own.pattern.size()), config.headDim);
  if (own.pattern.find('E') != std::string::npos) readMixture(settings, config, own);
  config.own = own;
  return config;
}

Config configureNemotronGguf(const GgufKeys& keys) {
  // The converter may store the RMS norms' epsilon under the key for a layer norm's.
  Config config = readGgufSizes(keys, keys.has(kRmsEpsilonKey) ? kRmsEpsilonKey : kLayerNormEpsilonKey);
  config.heads = config.kvHeads > 0 ? keys.size("attention.head_count", kMaxCount) : 0;
  config.activation = Activation::kReluSquared;
  keys.allowOnly("attention.scale", config.layers.front().scoreScale);
  NemotronConfig own{.mamba = readGgufMamba2(keys)};
  if (keys.count("expert_count", kMaxCount) > 0) {
    keys.allowOnly("expert_group_count", 1);
    config.experts = readGgufExperts(keys, keys.flag("expert_weights_norm").value_or(false));
    own.sharedHidden = keys.size("expert_shared_feed_forward_length", kMaxChannels);
    own.latent = keys.count("moe_latent_size", kMaxChannels);
    own.routedScale = static_cast<float>(keys.positive("expert_weights_scale", 1));
  }
  const int blocks = static_cast<int>(config.layers.size());
  const std::vector<int> kvHeads = keys.perLayer("attention.head_count_kv", blocks, kMaxCount);
  const std::vector<int> hidden = keys.perLayer("feed_forward_length", blocks, kMaxChannels);
  // The last blocks may be those that draft further tokens.
  config.layers.resize(blocks - keys.count("nextn_predict_layers", blocks - 1));
  const char feedForward = config.experts.count > 0 ? 'E' : '-';
  for (size_t i = 0; i < config.layers.size(); ++i) {
    const char mixing = kvHeads[i] > 0 ? '*' : 'M';
    own.pattern += hidden[i] > 0 ? feedForward : mixing;
  }
  config.own = own;
  return config;
}

Value experts(ModelBuilder& b, const NemotronConfig& own, const Weights& moe, Value x) {
  const Config& config = b.config();
  const auto [count, chosen, hidden, renormalize] = config.experts;
  const Value router = b.router(x, moe["gate"]);
  Value h = own.latent > 0 ? b.linear(x, moe["fc1_latent_proj"], own.latent, config.mlpBias) : x;
  const std::vector<Matrix> ups = moe["experts"].expertMatrices("up_proj", hidden, h.width);
  const std::vector<Matrix> downs = moe["experts"].expertMatrices("down_proj", h.width, hidden);
  std::vector<ExpertWeights> weights(count);
  for (int i = 0; i < count; ++i) weights[i] = {.up = ups[i], .down = downs[i]};
  const Routing routing{.sigmoid = true,
                        .selectionBias = moe["gate.e_score_correction_bias"].values("", {count}),
                        .scales = std::vector(count, own.routedScale)};
  h = b.ops().experts(h, router, weights, chosen, renormalize, config.activation, routing);
  if (own.latent > 0) h = b.linear(h, moe["fc2_latent_proj"], x.width, config.mlpBias);
  return h + b.mlp(x, moe["shared_experts.up_proj"], moe["shared_experts.down_proj"], own.sharedHidden);
}

Value mixer(ModelBuilder& b, const LayerConfig& config, const Weights& weights, Value x) {
  const auto& own = b.config().ownAs<NemotronConfig>();
  const char kind = own.pattern[weights.layer()];
  if (kind == 'M') return mamba2Mixer(b, own.mamba, weights, x);
  if (kind == '-') return b.mlp(x, weights["up_proj"], weights["down_proj"]);
  if (kind == 'E') return experts(b, own, weights, x);
  return llamaAttention(b, config, weights, x);
}

Value writeNemotron(ModelBuilder& b, const Weights& model) { return mambaBackbone(b, model, mixer); }

// A GGUF reorders the channels of queries and keys alike, which without rope changes no score.
const std::vector<TensorName> kNames = mambaNamesWith({
    {"layers.#.mixer.q_proj", "blk.#.attn_q"},
    {"layers.#.mixer.k_proj", "blk.#.attn_k"},
    {"layers.#.mixer.v_proj", "blk.#.attn_v"},
    {"layers.#.mixer.o_proj", "blk.#.attn_output"},
    {"layers.#.mixer.up_proj", "blk.#.ffn_up"},
    {"layers.#.mixer.down_proj", "blk.#.ffn_down"},
    {"layers.#.mixer.gate", "blk.#.ffn_gate_inp"},
    {"layers.#.mixer.gate.e_score_correction_bias", "blk.#.exp_probs_b.bias"},
    {"layers.#.mixer.experts.up_proj", "blk.#.ffn_up_exps"},
    {"layers.#.mixer.experts.down_proj", "blk.#.ffn_down_exps"},
    {"layers.#.mixer.shared_experts.up_proj", "blk.#.ffn_up_shexp"},
    {"layers.#.mixer.shared_experts.down_proj", "blk.#.ffn_down_shexp"},
    {"layers.#.mixer.fc1_latent_proj", "blk.#.ffn_latent_down"},
    {"layers.#.mixer.fc2_latent_proj", "blk.#.ffn_latent_up"},
});

}  // namespace

const Family kNemotronH = {"Nemotron-H", {"nemotron_h"},        "nemotron_h", configureNemotron, writeNemotron,
                           {},           configureNemotronGguf, kNames,       "backbone."};
const Family kNemotronHMoe = {"Nemotron-H",  {}, "nemotron_h_moe",      configureNemotron,
                              writeNemotron, {}, configureNemotronGguf, kNames};

}  // namespace reprise
