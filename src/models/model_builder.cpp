#include "models/model_builder.h"

#include <utility>

#include "models/fused_weights.h"

namespace reprise {

ModelBuilder::ModelBuilder(const Config& config, Precision precision, Taps taps)
    : config_(config),
      builder_(precision),
      rope_(config.rope ? makeRope(*config.rope, config.headDim) : Rope{}),
      taps_(std::move(taps)) {}

Value ModelBuilder::embedTokens(const Weights& table) {
  embeddings_ = table.embeddings();
  const Value x = builder_.embedTokens(embeddings_);
  return taps_.imageDepth > 0 ? builder_.replaceByFeatures(x) : x;
}

Value ModelBuilder::embedPositions(const Weights& table) {
  return builder_.embedPositions(table.matrix(config_.context, config_.width, WeightRole::kExact));
}

Value ModelBuilder::layers(Value x, const Weights& stack, const Layer& layer) {
  const int count = static_cast<int>(config_.layers.size());
  for (int index = 0; index < count; ++index) {
    if (taps_.onLayer) taps_.onLayer(builder_, index, x);
    x = layer(*this, config_.layers[index], stack[index], x);
    if (index == config_.spokenLayer) spoken_ = x;
    if (index + 1 < taps_.imageDepth) x = builder_.addFeatures(x);
  }
  if (taps_.onLayer) taps_.onLayer(builder_, count, x);
  return x;
}

Value ModelBuilder::logits(Value x, const Weights& head) {
  if (taps_.exposeLastNorm) builder_.expose(x, Rows::kTokens);
  outputProjection_ = head.outputProjection(embeddings_);
  return builder_.linear(x, {outputProjection_, head.bias(config_.vocabulary, false), WeightRole::kVocabulary});
}

Value ModelBuilder::decoder(const Weights& model, const Layer& layer) {
  const Value x = layers(embedTokens(model["embed_tokens"]), model["layers"], layer);
  return logits(rmsNorm(x, model["norm"]), model["lm_head"]);
}

Program ModelBuilder::finish(Value logits) {
  if (spoken_) builder_.expose(*spoken_, Rows::kTokens);
  return builder_.finish(logits);
}

Value ModelBuilder::rmsNorm(Value x, const Weights& norm) { return headNorm(x, norm, x.width); }

Value ModelBuilder::headNorm(Value x, const Weights& norm, std::optional<int> headDim) {
  std::vector<float> gains = norm.gain(headDim.value_or(config_.headDim), config_.gainOffset);
  return builder_.norm(x, {Norm::Kind::kRms, config_.epsilon, std::move(gains)});
}

Value ModelBuilder::layerNorm(Value x, const Weights& norm) {
  return builder_.norm(x, {Norm::Kind::kLayer, config_.epsilon, norm.gain(x.width), norm.bias(x.width, true)});
}

Value ModelBuilder::linear(Value x, const Weights& projection, int outputs, bool biasInConfig) {
  return builder_.linear(x, projection.linear(outputs, x.width, biasInConfig));
}

ModelBuilder::Qkv ModelBuilder::qkv(Value x, const Weights& attention, std::optional<Heads> heads) {
  const Heads shape = heads.value_or(Heads{config_.heads, config_.kvHeads, config_.headDim});
  const auto project = [&](std::string_view name, int count) {
    return linear(x, attention[name], count * shape.dim, config_.qkvBias);
  };
  // Neighbouring projections of one input are fused into one op.
  return {project("q_proj", shape.queries), project("k_proj", shape.keys), project("v_proj", shape.keys)};
}

ModelBuilder::Qkv ModelBuilder::fusedQkv(Value x, const Weights& projection) {
  const LinearWeights all = projection.linear(widthOf(config_.heads + 2 * config_.kvHeads), x.width, config_.qkvBias);
  int first = 0;
  const auto projectNext = [&](int heads) {
    const int count = widthOf(heads);
    return builder_.linear(x, sliceOutputs(all, std::exchange(first, first + count), count));
  };
  return {projectNext(config_.heads), projectNext(config_.kvHeads), projectNext(config_.kvHeads)};
}

Value ModelBuilder::attention(Value queries, Value keys, Value values, const LayerConfig& layer,
                              std::optional<int> headDim) {
  return builder_.attention(queries, keys, values, {headDim.value_or(config_.headDim), layer.scoreScale, layer.window});
}

Value ModelBuilder::attentionOutput(Value x, const Weights& projection) {
  return linear(x, projection, config_.width, config_.outputBias);
}

Value ModelBuilder::mlp(Value x, const Weights& up, const Weights& down, std::optional<int> hidden) {
  const Value h =
      builder_.linear(x, up.linear(hidden.value_or(config_.hidden), x.width, config_.mlpBias), config_.activation);
  return builder_.linear(h, down.linear(x.width, h.width, config_.mlpBias));
}

Value ModelBuilder::gatedMlp(Value x, const Weights& mlp, std::optional<int> hidden) {
  LinearWeights gate = mlp["gate_proj"].linear(hidden.value_or(config_.hidden), x.width, config_.mlpBias);
  LinearWeights up = mlp["up_proj"].linear(hidden.value_or(config_.hidden), x.width, config_.mlpBias);
  const Value h = builder_.gatedLinear(x, std::move(gate), std::move(up), config_.activation);
  return builder_.linear(h, mlp["down_proj"].linear(x.width, h.width, config_.mlpBias));
}

Value ModelBuilder::router(Value x, const Weights& projection) {
  return builder_.linear(x, projection.linear(config_.experts.count, x.width, false, WeightRole::kExact));
}

Value ModelBuilder::experts(Value x, const Weights& mlp) {
  const ExpertsConfig& experts = config_.experts;
  const Value logits = router(x, mlp["gate"]);
  return builder_.experts(x, logits, mlp["experts"].experts(), experts.chosen, experts.renormalize, config_.activation);
}

}  // namespace reprise
