#pragma once

#include "models/model_builder.h"

// What the transformers that read images and sound share: biases throughout, and attention without a mask.
namespace reprise {

struct TransformerSizes {
  int width = 0;
  int hidden = 0;
  int layers = 0;
  int heads = 0;
  double epsilon = 1e-6;
  Activation activation = Activation::kGeluTanh;
};
Config encoderConfig(const Checkpoint& files, const TransformerSizes& sizes);

Value attendToAll(ModelBuilder& b, const ModelBuilder::Qkv& heads);

}  // namespace reprise
