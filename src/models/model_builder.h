#pragma once

#include <functional>
#include <optional>

#include "models/config.h"
#include "models/weights.h"
#include "program/builder.h"

namespace reprise {

// What a draft head reads of its target, and what an image encoder gives it. Families need not know of either.
struct Taps {
  // Is shown the input of each layer, and then the last one's output, as the input of one layer more.
  std::function<void(Builder& ops, int layer, Value x)> onLayer;
  bool exposeLastNorm = false;  // the rows that the logits are computed from, for every token
  int imageDepth = 0;           // as in VisionEncoder::Facts; 0 for text alone
};

// For encoders and vocoders, which are small and bound by arithmetic: fewer bits would cost much and save little.
constexpr Precision atLeastEightBits(Precision precision) {
  return precision == Precision::kQ4 ? Precision::kQ8 : precision;
}

// The blocks that families are written in. Each takes its tensors from `Weights`, and from the config the sizes that it
// is not given.
class ModelBuilder {
 public:
  struct Qkv {
    Value queries;
    Value keys;
    Value values;
  };
  struct Heads {
    int queries = 0;
    int keys = 0;
    int dim = 0;
  };
  using Layer = std::function<Value(ModelBuilder& b, const LayerConfig& config, const Weights& layer, Value x)>;

  // `config` is borrowed.
  ModelBuilder(const Config& config, Precision precision, Taps taps = {});

  const Config& config() const { return config_; }
  // For the ops that no block covers.
  Builder& ops() { return builder_; }

  // What embedTokens and logits have read.
  const Matrix& embeddings() const { return embeddings_; }
  const Matrix& outputProjection() const { return outputProjection_; }

  Value embedTokens(const Weights& table);
  Value embedPositions(const Weights& table);
  Value layers(Value x, const Weights& stack, const Layer& layer);
  // After embedTokens, whose table it may share.
  Value logits(Value x, const Weights& head);
  // The frame that Llama's descendants share: embeddings, the layers, a last norm and the logits.
  Value decoder(const Weights& model, const Layer& layer);

  Value rmsNorm(Value x, const Weights& norm);
  Value headNorm(Value x, const Weights& norm, std::optional<int> headDim = {});  // an RMS norm of each head
  Value layerNorm(Value x, const Weights& norm);

  Value linear(Value x, const Weights& projection, int outputs, bool biasInConfig = false);

  Qkv qkv(Value x, const Weights& attention, std::optional<Heads> heads = {});
  Qkv fusedQkv(Value x, const Weights& projection);
  Value rope(Value x) { return builder_.rope(x, rope_); }
  Value rope(Value x, const Rope& rope) { return builder_.rope(x, rope); }
  Value attention(Value queries, Value keys, Value values, const LayerConfig& layer, std::optional<int> headDim = {});
  Value attentionOutput(Value x, const Weights& projection);

  Value mlp(Value x, const Weights& up, const Weights& down, std::optional<int> hidden = {});
  Value gatedMlp(Value x, const Weights& mlp, std::optional<int> hidden = {});
  Value router(Value x, const Weights& projection);  // a logit for each expert
  Value experts(Value x, const Weights& mlp);

  // With Config::spokenLayer, the last value that the Program exposes is that layer's output.
  Program finish(Value logits);

 private:
  int widthOf(int heads) const { return heads * config_.headDim; }

  const Config& config_;
  Builder builder_;
  Rope rope_;
  Taps taps_;
  std::optional<Value> spoken_;
  Matrix embeddings_;
  Matrix outputProjection_;
};

}  // namespace reprise
