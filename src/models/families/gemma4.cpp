// Gemma 4 is Gemma 3 with wider heads in its full layers, normalised values and a scale on each layer's output. The
// small models give every layer an embedding of its own, and their last layers read the keys and values of earlier
// ones. The sparse model runs experts beside each feed-forward block.

#include <cmath>
#include <map>
#include <numbers>

#include "models/families/gemma.h"

namespace reprise {
namespace {

using StatesByWindow = std::map<int, StateId>;

const GemmaConfig& gemmaOf(const ModelBuilder& b) { return b.config().ownAs<GemmaConfig>(); }

float rootOf(int count) { return static_cast<float>(std::sqrt(count)); }

Value normWith(ModelBuilder& b, Value x, std::vector<float> gain) {
  return b.ops().norm(x, {Norm::Kind::kRms, b.config().epsilon, std::move(gain)});
}

Value gemma4Attention(ModelBuilder& b, const LayerConfig& config, const Weights& attention, Value x,
                      StatesByWindow& states) {
  const GemmaAttention& type = gemmaOf(b).of(config);
  const Rope rope = makeRope(type.rope, type.headDim);
  const auto project = [&](std::string_view name, int heads) {
    return b.linear(x, attention[name], heads * type.headDim, b.config().qkvBias);
  };
  const auto rotate = [&](Value heads, std::string_view norm) {
    return b.rope(b.headNorm(heads, attention[norm], type.headDim), rope);
  };
  const Value q = project("q_proj", b.config().heads);
  if (attention.layer() < std::ssize(b.config().layers) - gemmaOf(b).sharingLayers) {
    const Value k = project("k_proj", type.kvHeads);
    Value v = type.keysAreValues ? k : project("v_proj", type.kvHeads);
    v = normWith(b, v, std::vector<float>(type.headDim, 1));
    states[config.window] = b.ops().storeKv(rotate(k, "k_norm"), v, type.headDim, config.window);
  }
  const Value h = b.ops().attend(rotate(q, "q_norm"), states.at(config.window), config.scoreScale);
  return b.attentionOutput(h, attention["o_proj"]);
}

Value gemma4Experts(ModelBuilder& b, const Weights& layer, Value x) {
  const ExpertsConfig& experts = b.config().experts;
  std::vector<float> gains = layer["router.scale"].values("", {x.width});
  for (float& gain : gains) gain /= rootOf(x.width);
  const Value router = b.router(normWith(b, x, std::move(gains)), layer["router.proj"]);
  const Routing routing{.scales = layer["router.per_expert_scale"].values("", {experts.count})};
  const Value h = b.rmsNorm(x, layer["pre_feedforward_layernorm_2"]);
  return b.ops().experts(h, router, layer["experts"].experts(), experts.chosen, experts.renormalize,
                         b.config().activation, routing);
}

Value gemma4FeedForward(ModelBuilder& b, const LayerConfig& config, const Weights& layer, Value x) {
  Value h = b.rmsNorm(x, layer["pre_feedforward_layernorm"]);
  h = b.gatedMlp(h, layer["mlp"], gemmaOf(b).hidden[layer.layer()]);
  if (!config.sparse) return h;
  h = b.rmsNorm(h, layer["post_feedforward_layernorm_1"]);
  return h + b.rmsNorm(gemma4Experts(b, layer, x), layer["post_feedforward_layernorm_2"]);
}

// The inputs of all layers, side by side: a second embedding of the token, mixed with a projection of the first.
Value layerInputs(ModelBuilder& b, const Weights& model, Value embeddings) {
  const int each = gemmaOf(b).layerInputWidth;
  const int all = each * static_cast<int>(b.config().layers.size());
  const Matrix table = model["embed_tokens_per_layer"].matrix(b.config().vocabulary, all, WeightRole::kVocabulary);
  Value h = b.linear(embeddings, model["per_layer_model_projection"], all) * (1 / rootOf(embeddings.width));
  h = b.headNorm(h, model["per_layer_projection_norm"], each);
  return (h + b.ops().embedTokens(table) * rootOf(each)) * (1 / std::numbers::sqrt2_v<float>);
}

Value gateLayerInput(ModelBuilder& b, const Weights& layer, Value x, Value inputs) {
  const int width = gemmaOf(b).layerInputWidth;
  const Value gate =
      b.ops().linear(x, layer["per_layer_input_gate"].linear(width, x.width, false), b.config().activation);
  const Value input = b.ops().slice(inputs, layer.layer() * width, width);
  return b.linear(gate * input, layer["per_layer_projection"], x.width);
}

Value writeGemma4(ModelBuilder& builder, const Weights& model) {
  const Value embeddings = gemmaEmbeddings(builder, model);
  std::optional<Value> inputs;
  if (gemmaOf(builder).layerInputWidth > 0) inputs = layerInputs(builder, model, embeddings);
  StatesByWindow states;
  const auto gemma4Layer = [&](ModelBuilder& b, const LayerConfig& config, const Weights& layer, Value x) {
    const Value h = gemma4Attention(b, config, layer["self_attn"], b.rmsNorm(x, layer["input_layernorm"]), states);
    x = x + b.rmsNorm(h, layer["post_attention_layernorm"]);
    x = x + b.rmsNorm(gemma4FeedForward(b, config, layer, x), layer["post_feedforward_layernorm"]);
    if (inputs) x = x + b.rmsNorm(gateLayerInput(b, layer, x, *inputs), layer["post_per_layer_input_norm"]);
    return x * layer["layer_scalar"].values("", {1}).front();
  };
  return gemmaLogits(builder, model, builder.layers(embeddings, model["layers"], gemma4Layer));
}

}  // namespace

const Family kGemma4 = {.name = "Gemma 4",
                        .modelTypes = {"gemma4", "gemma4_text"},
                        .architecture = "gemma4",
                        .configure = configureGemma4,
                        .write = writeGemma4,
                        .gguf = kGemmaConventions,
                        .configureGguf = configureGemma4Gguf,
                        .tensorNames = kGemmaTensors,
                        .writeGgufKeys = writeGemma4Keys};

}  // namespace reprise
