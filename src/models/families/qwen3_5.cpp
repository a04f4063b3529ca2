// Qwen3.5 mixes tokens by the gated delta rule in most layers, and with gated attention in the others. Its MoE adds to
// the chosen experts one that every token uses. Qwen3.6 is the same model with other weights.

#include <array>
#include <cmath>
#include <utility>

#include "models/conv_weights.h"
#include "models/families/qwen3_5_config.h"
#include "models/family.h"
#include "models/fused_weights.h"

namespace reprise {
namespace {

constexpr auto kTensorNames = std::to_array<TensorName>({
    {"layers.#.linear_attn.in_proj_qkv", "blk.#.attn_qkv"},
    {"layers.#.linear_attn.in_proj_z", "blk.#.attn_gate"},
    {"layers.#.linear_attn.in_proj_qkv+in_proj_z", "blk.#.attn_qkv_gate"},
    {"layers.#.linear_attn.in_proj_b", "blk.#.ssm_beta"},
    {"layers.#.linear_attn.in_proj_a", "blk.#.ssm_alpha"},
    {"layers.#.linear_attn.in_proj_b+in_proj_a", "blk.#.ssm_beta_alpha"},
    {"layers.#.linear_attn.conv1d", "blk.#.ssm_conv1d"},
    {"layers.#.linear_attn.A_log", "blk.#.ssm_a"},
    {"layers.#.linear_attn.dt_bias", "blk.#.ssm_dt.bias"},
    {"layers.#.linear_attn.norm", "blk.#.ssm_norm"},
    {"layers.#.linear_attn.out_proj", "blk.#.ssm_out"},
    {"layers.#.post_attention_layernorm", "blk.#.post_attention_norm"},
    {"layers.#.mlp.shared_expert.gate_proj", "blk.#.ffn_gate_shexp"},
    {"layers.#.mlp.shared_expert.up_proj", "blk.#.ffn_up_shexp"},
    {"layers.#.mlp.shared_expert.down_proj", "blk.#.ffn_down_shexp"},
    {"layers.#.mlp.shared_expert_gate", "blk.#.ffn_gate_inp_shexp"},
    {"layers.#.pre_fc_norm_embedding", "blk.#.nextn.enorm"},
    {"layers.#.pre_fc_norm_hidden", "blk.#.nextn.hnorm"},
    {"layers.#.fc", "blk.#.nextn.eh_proj"},
    {"layers.#.embed_tokens", "blk.#.nextn.embed_tokens"},
    {"layers.#.norm", "blk.#.nextn.shared_head_norm"},
    {"layers.#.lm_head", "blk.#.nextn.shared_head_head"},
});

struct Output {
  std::string name;
  int width = 0;
};

// Two projections of x, which a GGUF may store as one matrix.
std::pair<Value, Value> projectTwo(ModelBuilder& b, const Weights& net, Value x, const Output& first,
                                   const Output& second, WeightRole role) {
  const auto project = [&](LinearWeights weights) { return b.ops().linear(x, std::move(weights)); };
  if (const Weights joined = net[first.name + "+" + second.name]; joined.has(".weight")) {
    const LinearWeights both = joined.linear(first.width + second.width, x.width, false, role);
    return {project(sliceOutputs(both, 0, first.width)), project(sliceOutputs(both, first.width, second.width))};
  }
  return {project(net[first.name].linear(first.width, x.width, false, role)),
          project(net[second.name].linear(second.width, x.width, false, role))};
}

// A GGUF stores the rates themselves, and orders the value heads of every tensor so that they cycle over the key heads.
Scan readScan(const Weights& net, const Qwen35Config& own) {
  Scan scan{.keyHeads = own.keyHeads,
            .rates = net["A_log"].values("", {own.valueHeads}),
            .stepBias = net["dt_bias"].values("", {own.valueHeads}),
            .keyHeadsCycle = net.inGguf()};
  if (!net.inGguf()) {
    for (float& rate : scan.rates) rate = -std::exp(rate);
  }
  return scan;
}

Value gatedDeltaNet(ModelBuilder& b, const Weights& net, Value x) {
  const auto& own = b.config().ownAs<Qwen35Config>();
  Builder& ops = b.ops();
  const int keys = own.keyHeads * own.keyDim;
  const int values = own.valueHeads * own.valueDim;
  auto [qkv, z] = projectTwo(b, net, x, {"in_proj_qkv", 2 * keys + values}, {"in_proj_z", values}, WeightRole::kMatrix);
  // These two are small, and an error in a decay compounds from token to token.
  const auto [beta, a] =
      projectTwo(b, net, x, {"in_proj_b", own.valueHeads}, {"in_proj_a", own.valueHeads}, WeightRole::kExact);
  qkv = ops.causalConv(qkv, readConv(net["conv1d"], qkv.width, own.taps, false), b.config().activation);
  const Value q = ops.slice(qkv, 0, keys);
  const Value k = ops.slice(qkv, keys, keys);
  const Value v = ops.slice(qkv, 2 * keys, values);
  Value y = ops.deltaRule(q, k, v, a, beta, readScan(net, own));
  // The only norm whose gain is not stored as a difference from 1.
  y = ops.norm(y, {Norm::Kind::kRms, b.config().epsilon, net["norm"].gain(own.valueDim)});
  return b.linear(ops.pointwise(z, {Activation::kSilu}, y), net["out_proj"], x.width);
}

// q_proj gives each head's query, and then a gate for that head's output.
Value gatedAttention(ModelBuilder& b, const LayerConfig& config, const Weights& attention, Value x) {
  const int dim = b.config().headDim;
  auto [q, k, v] = b.qkv(x, attention, ModelBuilder::Heads{2 * b.config().heads, b.config().kvHeads, dim});
  const Value gate = b.ops().slice(q, dim, dim, 2 * dim);
  q = b.rope(b.headNorm(b.ops().slice(q, 0, dim, 2 * dim), attention["q_norm"]));
  k = b.rope(b.headNorm(k, attention["k_norm"]));
  const Value y = b.attention(q, k, v, config);
  return b.attentionOutput(b.ops().pointwise(gate, {Activation::kSigmoid}, y), attention["o_proj"]);
}

Value block(ModelBuilder& b, const LayerConfig& config, const Weights& layer, bool recurrent, Value x) {
  Value h = b.rmsNorm(x, layer["input_layernorm"]);
  x = x + (recurrent ? gatedDeltaNet(b, layer["linear_attn"], h) : gatedAttention(b, config, layer["self_attn"], h));
  h = b.rmsNorm(x, layer["post_attention_layernorm"]);
  if (!config.sparse) return x + b.gatedMlp(h, layer["mlp"]);
  return x + expertsWithShared(b, layer["mlp"], h, b.config().ownAs<Qwen35Config>().sharedHidden);
}

Value qwen35Layer(ModelBuilder& b, const LayerConfig& config, const Weights& layer, Value x) {
  return block(b, config, layer, b.config().ownAs<Qwen35Config>().recurrent[layer.layer()], x);
}

Value writeQwen35(ModelBuilder& b, const Weights& model) { return b.decoder(model, qwen35Layer); }

// One more layer of attention, over a mix of the next token and the last hidden state. A GGUF keeps all of it in the
// block after the last.
std::optional<Value> writeMtp(ModelBuilder& b, const Weights& model) {
  const Weights mtp = model.inGguf() ? model["layers"][static_cast<int>(b.config().layers.size())] : model["mtp"];
  if (!mtp["fc"].has(".weight")) return std::nullopt;
  const auto ownOrShared = [&](std::string_view name) { return mtp[name].has(".weight") ? mtp[name] : model[name]; };
  const Value token = b.rmsNorm(b.embedTokens(ownOrShared("embed_tokens")), mtp["pre_fc_norm_embedding"]);
  const Value hidden = b.rmsNorm(b.ops().input(token.width), mtp["pre_fc_norm_hidden"]);
  Value x = b.linear(b.ops().concat(token, hidden), mtp["fc"], token.width);
  x = block(b, b.config().layers.back(), model.inGguf() ? mtp : mtp["layers"][0], false, x);
  x = b.rmsNorm(x, model.inGguf() ? ownOrShared("norm") : mtp["norm"]);
  b.ops().expose(x, Rows::kOutputs);
  return b.logits(x, ownOrShared("lm_head"));
}

}  // namespace

const Family kQwen35 = {.name = "Qwen3.5",
                        .modelTypes = {"qwen3_5", "qwen3_5_text"},
                        .architecture = "qwen35",
                        .configure = configureQwen35,
                        .write = writeQwen35,
                        .configureGguf = configureQwen35Gguf,
                        .tensorNames = kTensorNames,
                        .writeMtp = writeMtp};

const Family kQwen35Moe = {.name = "Qwen3.5-MoE",
                           .modelTypes = {"qwen3_5_moe", "qwen3_5_moe_text"},
                           .architecture = "qwen35moe",
                           .configure = configureQwen35Moe,
                           .write = writeQwen35,
                           .configureGguf = configureQwen35MoeGguf,
                           .tensorNames = kTensorNames,
                           .writeMtp = writeMtp};

}  // namespace reprise
