#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "formats/checkpoint.h"
#include "models/settings.h"
#include "models/weights.h"
#include "program/builder.h"

// What the models in a folder of diffusers have in common.
namespace reprise::video {

// Whether the folder holds MiniMax-H3, as diffusers lays it out.
bool isMiniMaxH3(const std::filesystem::path& folder);

// The settings and weights in one subfolder.
class Part {
 public:
  // Refuses a config.json that is for another class than this.
  Part(const std::filesystem::path& folder, std::string_view className);
  Part(const Part&) = delete;
  Part& operator=(const Part&) = delete;

  const Settings& settings() const { return settings_; }
  Weights weights() { return {checkpoint_, config_, used_}; }

 private:
  Checkpoint checkpoint_;
  Settings settings_;
  Config config_;
  std::vector<UsedTensor> used_;
};

void requireClass(const Settings& settings, std::string_view className);

// These throw where the key is absent. diffusers writes every setting, so there is no need of defaults.
int sizeAt(const Settings& settings, std::string_view key, int max);
float positiveAt(const Settings& settings, std::string_view key);

// Of rope, for `count` pairs along one axis.
std::vector<float> axisFrequencies(int count, float theta);

struct BlockShape {
  int heads = 0;
  int headDim = 0;
  int hidden = 0;  // inside the feed-forward layer
  bool biases = false;
  float headEpsilon = 0;
  bool headGains = false;  // the norms of queries and keys have weights
};

Value rmsNorm(Value x, const Weights& norm, float epsilon);
// Every row sees every row. `angles` are as Builder::rotate takes them.
Value selfAttention(Value x, const Weights& attention, const BlockShape& shape, std::optional<Value> angles);
Value swiglu(Value x, const Weights& feedForward, const BlockShape& shape);

}  // namespace reprise::video
