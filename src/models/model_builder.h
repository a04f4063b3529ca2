#pragma once

#include "models/config.h"
#include "models/weights.h"
#include "program/builder.h"

namespace reprise {

// The blocks that families are written in. Each takes its sizes from the config and its tensors from `Weights`.
class ModelBuilder {
 public:
  struct Qkv {
    Value queries;
    Value keys;
    Value values;
  };
  using Layer = Value (*)(ModelBuilder& b, const LayerConfig& config, const Weights& layer, Value x);

  // `config` is borrowed.
  ModelBuilder(const Config& config, Precision precision);

  Value embedTokens(const Weights& table);
  Value embedPositions(const Weights& table);
  Value layers(Value x, const Weights& stack, Layer layer);
  // After embedTokens, whose table it may share.
  Value logits(Value x, const Weights& head);
  // The frame that Llama's descendants share: embeddings, the layers, a last norm and the logits.
  Value decoder(const Weights& model, Layer layer);

  Value rmsNorm(Value x, const Weights& norm);
  Value headNorm(Value x, const Weights& norm);  // an RMS norm of each head
  Value layerNorm(Value x, const Weights& norm);

  Qkv qkv(Value x, const Weights& attention);
  Qkv fusedQkv(Value x, const Weights& projection);
  Value rope(Value x) { return builder_.rope(x, rope_); }
  Value attention(Value queries, Value keys, Value values, const LayerConfig& layer);
  Value attentionOutput(Value x, const Weights& projection);

  Value mlp(Value x, const Weights& up, const Weights& down);
  Value gatedMlp(Value x, const Weights& mlp);
  Value experts(Value x, const Weights& mlp);

  Program finish(Value logits) { return builder_.finish(logits); }

 private:
  int widthOf(int heads) const { return heads * config_.headDim; }

  const Config& config_;
  Builder builder_;
  Rope rope_;
  Matrix embeddings_;
};

}  // namespace reprise
