// LFM2 mixes tokens with a gated short convolution in most layers, and with Qwen3's attention in the others. LFM2-MoE
// has experts in place of all feed-forward layers but the first few.

#include <array>
#include <utility>

#include "models/conv_weights.h"
#include "models/families/lfm2_config.h"
#include "models/family.h"
#include "models/fused_weights.h"

namespace reprise {
namespace {

constexpr auto kTensorNames = std::to_array<TensorName>({
    {"embedding_norm", "token_embd_norm"},
    {"layers.#.operator_norm", "blk.#.attn_norm"},
    {"layers.#.conv.in_proj", "blk.#.shortconv.in_proj"},
    {"layers.#.conv.conv", "blk.#.shortconv.conv"},
    {"layers.#.conv.out_proj", "blk.#.shortconv.out_proj"},
    {"layers.#.self_attn.q_layernorm", "blk.#.attn_q_norm"},
    {"layers.#.self_attn.k_layernorm", "blk.#.attn_k_norm"},
    {"layers.#.self_attn.out_proj", "blk.#.attn_output"},
    {"layers.#.ffn_norm", "blk.#.ffn_norm"},
    {"layers.#.feed_forward.w1", "blk.#.ffn_gate"},
    {"layers.#.feed_forward.w3", "blk.#.ffn_up"},
    {"layers.#.feed_forward.w2", "blk.#.ffn_down"},
    {"layers.#.feed_forward.gate", "blk.#.ffn_gate_inp"},
    {"layers.#.feed_forward.expert_bias", "blk.#.exp_probs_b.bias"},
    {"layers.#.feed_forward.experts.w1", "blk.#.ffn_gate_exps"},
    {"layers.#.feed_forward.experts.w3", "blk.#.ffn_up_exps"},
    {"layers.#.feed_forward.experts.w2", "blk.#.ffn_down_exps"},
});

// B, C and h are projections of x, and the result is a projection of C * conv(B * h).
Value shortConv(ModelBuilder& b, const Weights& conv, Value x) {
  const auto& own = b.config().ownAs<Lfm2Config>();
  const LinearWeights in = conv["in_proj"].linear(int64_t{3} * x.width, x.width, own.convBias);
  const auto part = [&](int index) { return sliceOutputs(in, index * x.width, x.width); };
  const Value bh = b.ops().gatedLinear(x, part(0), part(2), Activation::kNone);
  const Value c = b.ops().linear(x, part(1));
  const Value mixed =
      b.ops().causalConv(bh, readConv(conv["conv"], x.width, own.taps, own.convBias), Activation::kNone);
  return b.linear(c * mixed, conv["out_proj"], x.width, own.convBias);
}

Value attention(ModelBuilder& b, const LayerConfig& config, const Weights& attention, Value x) {
  auto [q, k, v] = b.qkv(x, attention);
  q = b.rope(b.headNorm(q, attention["q_layernorm"]));
  k = b.rope(b.headNorm(k, attention["k_layernorm"]));
  return b.attentionOutput(b.attention(q, k, v, config), attention["out_proj"]);
}

Value feedForward(ModelBuilder& b, const Weights& mlp, Value x) {
  LinearWeights gate = mlp["w1"].linear(b.config().hidden, x.width, false);
  LinearWeights up = mlp["w3"].linear(b.config().hidden, x.width, false);
  return b.linear(b.ops().gatedLinear(x, std::move(gate), std::move(up), Activation::kSilu), mlp["w2"], x.width);
}

Value experts(ModelBuilder& b, const Weights& mlp, Value x) {
  const auto& own = b.config().ownAs<Lfm2Config>();
  const auto [count, chosen, hidden, renormalize] = b.config().experts;
  const Value router = b.router(x, mlp["gate"]);
  Routing routing{.sigmoid = true, .scales = std::vector(count, own.expertScale)};
  const Weights bias = mlp["expert_bias"];
  if (bias.inGguf() ? bias.has("") : own.selectionBias) routing.selectionBias = bias.values("", {count});

  const std::vector<Matrix> gates = mlp["experts"].expertMatrices("w1", hidden, x.width);
  const std::vector<Matrix> ups = mlp["experts"].expertMatrices("w3", hidden, x.width);
  const std::vector<Matrix> downs = mlp["experts"].expertMatrices("w2", x.width, hidden);
  std::vector<ExpertWeights> all(count);
  for (int index = 0; index < count; ++index) all[index] = {gates[index], ups[index], downs[index]};
  return b.ops().experts(x, router, all, chosen, renormalize, Activation::kSilu, std::move(routing));
}

Value lfm2Layer(ModelBuilder& b, const LayerConfig& config, const Weights& layer, Value x) {
  const bool attends = b.config().ownAs<Lfm2Config>().attends[layer.layer()];
  Value h = b.rmsNorm(x, layer["operator_norm"]);
  x = x + (attends ? attention(b, config, layer["self_attn"], h) : shortConv(b, layer["conv"], h));
  h = b.rmsNorm(x, layer["ffn_norm"]);
  return x + (config.sparse ? experts(b, layer["feed_forward"], h) : feedForward(b, layer["feed_forward"], h));
}

Value writeLfm2(ModelBuilder& b, const Weights& model) {
  const Value x = b.layers(b.embedTokens(model["embed_tokens"]), model["layers"], lfm2Layer);
  return b.logits(b.rmsNorm(x, model["embedding_norm"]), model["lm_head"]);
}

}  // namespace

const Family kLfm2 = {.name = "LFM2",
                      .modelTypes = {"lfm2"},
                      .architecture = "lfm2",
                      .configure = configureLfm2,
                      .write = writeLfm2,
                      .configureGguf = configureLfm2Gguf,
                      .tensorNames = kTensorNames};

const Family kLfm2Moe = {.name = "LFM2-MoE",
                         .modelTypes = {"lfm2_moe"},
                         .architecture = "lfm2moe",
                         .configure = configureLfm2Moe,
                         .write = writeLfm2,
                         .configureGguf = configureLfm2MoeGguf,
                         .tensorNames = kTensorNames};

}  // namespace reprise
