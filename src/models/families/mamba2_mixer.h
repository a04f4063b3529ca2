#pragma once

#include <initializer_list>
#include <limits>
#include <string_view>
#include <vector>

#include "models/family.h"

namespace reprise {

struct Mamba2Config {
  int inner = 0;  // channels, over all heads
  int heads = 0;
  int groups = 0;  // of heads, which share B, C and a norm
  int state = 0;   // entries for each channel
  int taps = 0;
  Activation activation = Activation::kSilu;  // after the convolution
  bool projectionBias = false;
  bool convBias = false;
  float minStep = 0;
  float maxStep = std::numeric_limits<float>::infinity();
};

// A family's names for the mixer's settings, and its defaults where they differ. Of two names, the first counts.
struct Mamba2Keys {
  std::string_view heads;
  std::vector<std::string_view> groups;
  std::string_view state;
  std::vector<std::string_view> taps;
  std::string_view activation = "hidden_act";
  std::string_view projectionBias = "use_bias";
  std::vector<std::string_view> convBias = {"use_conv_bias"};
  std::vector<std::string_view> stepLimit = {"time_step_limit"};
  std::string_view headDim;
  int inner = 0;  // where the family has no key for `headDim`
  int defaultGroups = 8;
  int defaultState = 128;
};

Mamba2Config readMamba2(const Settings& settings, const Mamba2Keys& keys);
Mamba2Config readGgufMamba2(const GgufKeys& keys);

Value mamba2Mixer(ModelBuilder& b, const Mamba2Config& config, const Weights& mixer, Value u);

// Mamba's frame, in which a layer is a norm and one mixer, and the names of its tensors with a family's own.
Value mambaBackbone(ModelBuilder& b, const Weights& model, const ModelBuilder::Layer& mixer);
std::vector<TensorName> mambaNamesWith(std::initializer_list<TensorName> own);

}  // namespace reprise
