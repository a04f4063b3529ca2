#include "models/video/parts.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <string>

#include "base/error.h"
#include "base/files.h"
#include "models/family.h"
#include "models/fused_weights.h"

namespace reprise::video {
namespace {

const Family kDiffusersPart = {"MiniMax-H3"};

template <class T>
T given(const Settings& settings, std::string_view key, const std::optional<T>& value) {
  if (!value) fail(ErrorKind::kInvalidInput, "{} is missing. Download the model again.", settings.describe(key));
  return *value;
}

}  // namespace

bool isMiniMaxH3(const std::filesystem::path& folder) {
  for (const char* name : {"modular_model_index.json", "model_index.json"}) {
    if (!isPresent(folder / name)) continue;
    const Json index = readJsonObject(folder / name);
    return Settings(&index, (folder / name).string()).text("_class_name") == "MiniMaxH3ModularPipeline";
  }
  return false;
}

Part::Part(const std::filesystem::path& folder, std::string_view className)
    : checkpoint_(openCheckpoint(folder)), settings_(outerSettings(checkpoint_)), config_{.family = &kDiffusersPart} {
  requireClass(settings_, className);
}

void requireClass(const Settings& settings, std::string_view className) {
  const std::string found = settings.text("_class_name").value_or("absent");
  if (found != className) refuseSetting(settings.describe("_class_name"), found, className);
}

int sizeAt(const Settings& settings, std::string_view key, int max) {
  return given(settings, key, settings.size(key, max));
}

float positiveAt(const Settings& settings, std::string_view key) {
  return static_cast<float>(given(settings, key, settings.positive(key)));
}

std::vector<float> axisFrequencies(int count, float theta) { return makeRope({.theta = theta}, 2 * count).frequencies; }

Value rmsNorm(Value x, const Weights& norm, float epsilon) {
  return x.builder->norm(x, {Norm::Kind::kRms, epsilon, norm.gain(x.width)});
}

Value selfAttention(Value x, const Weights& attention, const BlockShape& shape, std::optional<Value> angles) {
  Builder& b = *x.builder;
  const auto project = [&](std::string_view name) {
    return b.linear(x, attention[name].linear(int64_t{shape.heads} * shape.headDim, x.width, shape.biases));
  };
  const auto place = [&](Value heads, std::string_view norm) {
    const std::vector<float> gain =
        shape.headGains ? attention[norm].gain(shape.headDim) : std::vector(shape.headDim, 1.0F);
    heads = b.norm(heads, {Norm::Kind::kRms, shape.headEpsilon, gain});
    return angles ? b.rotate(heads, *angles, shape.headDim) : heads;
  };
  Value q = project("to_q");
  Value k = project("to_k");
  const Value v = project("to_v");
  q = place(q, "norm_q");
  k = place(k, "norm_k");
  const Value seen = b.encoderAttention(q, k, v, shape.headDim, 1 / std::sqrt(static_cast<float>(shape.headDim)));
  return b.linear(seen, attention["to_out.0"].linear(x.width, seen.width, shape.biases));
}

// The first half of the first matrix gives the values, and the second their gates.
Value swiglu(Value x, const Weights& feedForward, const BlockShape& shape) {
  Builder& b = *x.builder;
  const LinearWeights both = feedForward["net.0.proj"].linear(int64_t{2} * shape.hidden, x.width, shape.biases);
  const Value h = b.gatedLinear(x, sliceOutputs(both, shape.hidden, shape.hidden), sliceOutputs(both, 0, shape.hidden),
                                Activation::kSilu);
  return b.linear(h, feedForward["net.2"].linear(x.width, shape.hidden, shape.biases));
}

}  // namespace reprise::video
