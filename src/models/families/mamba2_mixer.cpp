// The mixer of Mamba-2: a short convolution, a linear recurrence whose step each token chooses, and a gated norm.

#include "models/families/mamba2_mixer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "models/conv_weights.h"
#include "models/fused_weights.h"

namespace reprise {
namespace {

std::string_view firstPresent(const Settings& settings, const std::vector<std::string_view>& keys) {
  const auto key = std::ranges::find_if(keys, [&](std::string_view name) { return settings.has(name); });
  return key == keys.end() ? keys.back() : *key;
}

void checkHeads(const Mamba2Config& config, std::string_view what) {
  if (config.inner % config.heads == 0 && config.heads % config.groups == 0) return;
  fail(ErrorKind::kInvalidInput,
       "{} is {}, but must divide the mixer's {} channels and be a multiple of its {} groups. Correct it, or download "
       "the model again.",
       what, config.heads, config.inner, config.groups);
}

void readStepLimit(const Settings& settings, std::string_view key, Mamba2Config& config) {
  if (!settings.has(key)) return;
  constexpr double kLargest = std::numeric_limits<float>::max();
  const std::vector<double> limit = settings.numbers(key);
  const bool isRange = limit.size() == 2 && limit[0] >= 0 && limit[0] <= limit[1] && limit[0] < kLargest;
  if (!isRange) {
    fail(ErrorKind::kInvalidInput, "{} must be a least and a greatest step, such as [0, Infinity]. Correct it.",
         settings.describe(key));
  }
  config.minStep = static_cast<float>(limit[0]);
  if (limit[1] < kLargest) config.maxStep = static_cast<float>(limit[1]);
}

// Removes the first `count` entries and gives them. An empty list, such as a missing bias, gives none.
std::vector<float> take(std::vector<float>& values, int64_t count) {
  const auto end = values.begin() + std::min(count, std::ssize(values));
  std::vector<float> taken(values.begin(), end);
  values.erase(values.begin(), end);
  return taken;
}

// A GGUF stores A itself, and has A and D as columns.
Scan readScan(const Mamba2Config& config, const Weights& mixer) {
  const std::vector<int64_t> list = {config.heads};
  const std::vector<int64_t> shape = mixer.inGguf() ? std::vector<int64_t>{config.heads, 1} : list;
  Scan scan{.keyHeads = config.groups,
            .rates = mixer["A_log"].values("", shape),
            .stepBias = mixer["dt_bias"].values("", list),
            .skip = mixer["D"].values("", shape),
            .minStep = config.minStep,
            .maxStep = config.maxStep};
  if (!mixer.inGguf()) std::ranges::transform(scan.rates, scan.rates.begin(), [](float a) { return -std::exp(a); });
  return scan;
}

Norm readGroupNorm(const Mamba2Config& config, const Weights& norm, float epsilon) {
  const int run = config.inner / config.groups;
  return {.epsilon = epsilon,
          .gain = norm.inGguf() ? norm.values(".weight", {config.groups, run}) : norm.gain(config.inner),
          .run = run};
}

}  // namespace

Mamba2Config readMamba2(const Settings& settings, const Mamba2Keys& keys) {
  Mamba2Config config{
      .heads = settings.size(keys.heads, kMaxCount).value_or(128),
      .groups = settings.size(firstPresent(settings, keys.groups), kMaxCount).value_or(keys.defaultGroups),
      .state = settings.size(keys.state, kMaxCount).value_or(keys.defaultState),
      .taps = settings.size(firstPresent(settings, keys.taps), ConvOp::kMaxTaps).value_or(4),
      .activation = readActivation(settings, keys.activation, Activation::kSilu),
      .projectionBias = settings.flag(keys.projectionBias).value_or(false),
      .convBias = settings.flag(firstPresent(settings, keys.convBias)).value_or(true)};
  config.inner = keys.inner > 0 ? keys.inner : config.heads * settings.size(keys.headDim, kMaxCount).value_or(64);
  checkHeads(config, settings.describe(keys.heads));
  readStepLimit(settings, firstPresent(settings, keys.stepLimit), config);
  return config;
}

Mamba2Config readGgufMamba2(const GgufKeys& keys) {
  constexpr std::string_view kHeadsKey = "ssm.time_step_rank";  // as Mamba-1 used it
  const Mamba2Config config{.inner = keys.size("ssm.inner_size", kMaxChannels),
                            .heads = keys.size(kHeadsKey, kMaxCount),
                            .groups = keys.size("ssm.group_count", kMaxCount),
                            .state = keys.size("ssm.state_size", kMaxCount),
                            .taps = keys.size("ssm.conv_kernel", ConvOp::kMaxTaps)};
  checkHeads(config, keys.describe(kHeadsKey));
  return config;
}

Value mamba2Mixer(ModelBuilder& b, const Mamba2Config& config, const Weights& mixer, Value u) {
  // The checkpoint fuses five projections and three convolutions. Splitting the weights spares splitting every row.
  const int keyWidth = config.groups * config.state;
  const int convolved = config.inner + 2 * keyWidth;
  const LinearWeights in =
      mixer["in_proj"].linear(config.inner + convolved + config.heads, u.width, config.projectionBias);
  ConvWeights conv = readConv(mixer["conv1d"], convolved, config.taps, config.convBias);
  int row = 0;
  const auto project = [&](int count, Activation activation = Activation::kNone) {
    return b.ops().linear(u, sliceOutputs(in, std::exchange(row, row + count), count), activation);
  };
  const auto convolve = [&](Value x) {
    return b.ops().causalConv(x, {take(conv.weights, int64_t{x.width} * config.taps), take(conv.bias, x.width)},
                              config.activation);
  };

  const Value gate = project(config.inner, Activation::kSilu);
  Value x = project(config.inner);
  Value keys = project(keyWidth);     // B
  Value queries = project(keyWidth);  // C
  const Value dt = project(config.heads);
  x = convolve(x);
  keys = convolve(keys);
  queries = convolve(queries);
  Value y = b.ops().stateScan(x, keys, queries, dt, readScan(config, mixer));
  y = b.ops().norm(y * gate, readGroupNorm(config, mixer["norm"], b.config().epsilon));
  return b.linear(y, mixer["out_proj"], u.width, config.projectionBias);
}

Value mambaBackbone(ModelBuilder& b, const Weights& model, const ModelBuilder::Layer& mixer) {
  const auto block = [&](ModelBuilder& /*b*/, const LayerConfig& config, const Weights& layer, Value x) {
    return x + mixer(b, config, layer["mixer"], b.rmsNorm(x, layer["norm"]));
  };
  const Value x = b.layers(b.embedTokens(model["embeddings"]), model["layers"], block);
  return b.logits(b.rmsNorm(x, model["norm_f"]), model["lm_head"]);
}

std::vector<TensorName> mambaNamesWith(std::initializer_list<TensorName> own) {
  std::vector<TensorName> names = {
      {"embeddings", "token_embd"},
      {"norm_f", "output_norm"},
      {"layers.#.norm", "blk.#.attn_norm"},
      {"layers.#.mixer.in_proj", "blk.#.ssm_in"},
      {"layers.#.mixer.conv1d", "blk.#.ssm_conv1d"},
      {"layers.#.mixer.dt_bias", "blk.#.ssm_dt.bias"},
      {"layers.#.mixer.A_log", "blk.#.ssm_a"},
      {"layers.#.mixer.D", "blk.#.ssm_d"},
      {"layers.#.mixer.norm", "blk.#.ssm_norm"},
      {"layers.#.mixer.out_proj", "blk.#.ssm_out"},
  };
  names.insert(names.end(), own);
  return names;
}

}  // namespace reprise
