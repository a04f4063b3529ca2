// Three convolutions of stride 2 shrink each second of mel frames to 13 tokens, and a transformer reads some seconds of
// those at a time.

#include "models/omni/audio_encoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"
#include "formats/checkpoint.h"
#include "media/mel.h"
#include "models/conv_weights.h"
#include "models/encoder.h"
#include "models/family.h"
#include "models/sound/kernels.h"

namespace reprise {
namespace {

// A second is convolved on its own. A row holds the frames of one token, so a second's last row is half empty, and
// that padding keeps it apart from the next.
constexpr int kFramesPerSecond = 100;
constexpr int kFramesPerToken = 8;
constexpr int kKernelSide = 3;
// After each of the first two convolutions, a row has this many times left. Each has a channel in kInsideInput.
constexpr int kFirstTimes = 4;
constexpr int kSecondTimes = 2;

constexpr InputId kFramesInput{0};
constexpr InputId kInsideInput{1};  // 1 for a time within the second, and 0 for padding
constexpr InputId kPositionInput{2};

const Family kAudioTower = {"Qwen3-Omni"};

Settings audioSettings(const Checkpoint& model) { return thinkerSettings(model).section("audio_config"); }

void requireValue(const Settings& settings, std::string_view key, int64_t only) {
  requireSetting(settings.describe(key), settings.integer(key).value_or(only), only);
}

Config configureAudioTower(const Checkpoint& model, const Settings& audio) {
  if (const std::string name = audio.text("activation_function").value_or("gelu"); name != "gelu") {
    refuseSetting(audio.describe("activation_function"), name, "gelu");
  }
  requireValue(audio, "n_window", kFramesPerSecond / 2);
  Config config = encoderConfig(model, {.width = audio.size("d_model", kMaxChannels).value_or(1280),
                                        .hidden = audio.size("encoder_ffn_dim", kMaxChannels).value_or(5120),
                                        .layers = audio.size("encoder_layers", kMaxCount).value_or(32),
                                        .heads = audio.size("encoder_attention_heads", kMaxCount).value_or(20),
                                        .epsilon = 1e-5,
                                        .activation = Activation::kGelu});
  config.family = &kAudioTower;
  return config;
}

// Activations as [time][band][channel] in each row.
struct Spectrum {
  Value x;
  int times = 0;
  int bands = 0;

  int channels() const { return x.width / (times * bands); }
};

FrameWindows windowsAt(const Spectrum& in, int time) {
  FrameWindows windows{.channels = in.channels(), .taps = kKernelSide * kKernelSide};
  for (int centre = 0; centre < in.bands; centre += 2) {
    for (int band = centre - 1; band <= centre + 1; ++band) {
      for (int from = 2 * time - 1; from <= 2 * time + 1; ++from) {
        windows.sources.push_back(band < 0 || band >= in.bands ? FrameWindows::kNone : from * in.bands + band);
      }
    }
  }
  return windows;
}

// Halves the times and the bands. `inside` has a channel for each time that is left.
Spectrum halve(Builder& ops, const Spectrum& in, const Weights& conv, int channels, std::optional<Value> inside) {
  const Matrix kernel = kernelMatrix(conv, ".weight", {channels, in.channels(), kKernelSide, kKernelSide});
  const LinearWeights weights{withTapsOutermost(kernel, kKernelSide * kKernelSide), conv.bias(channels, true)};
  const auto convolveAt = [&](int time) {
    const Value x = ops.convolve(in.x, windowsAt(in, time), weights, Activation::kGelu);
    return inside ? x * ops.slice(*inside, time, 1) : x;
  };
  Spectrum out{convolveAt(0), in.times / 2, ceilDiv(in.bands, 2)};
  for (int time = 1; time < out.times; ++time) out.x = ops.concat(out.x, convolveAt(time));
  return out;
}

Value audioLayer(ModelBuilder& b, const LayerConfig& /*config*/, const Weights& layer, Value x) {
  const Value heard = attendToAll(b, b.qkv(b.layerNorm(x, layer["self_attn_layer_norm"]), layer["self_attn"]));
  x = x + b.attentionOutput(heard, layer["self_attn.out_proj"]);
  return x + b.mlp(b.layerNorm(x, layer["final_layer_norm"]), layer["fc1"], layer["fc2"]);
}

Program writeAudioTower(ModelBuilder& b, const Weights& tower, int bins, int channels, int outputWidth) {
  Builder& ops = b.ops();
  const int width = b.config().width;
  Spectrum spectrum{ops.input(kFramesPerToken * bins), kFramesPerToken, bins};
  const Value inside = ops.input(kFirstTimes + kSecondTimes);
  const Value position = ops.input(width);
  spectrum = halve(ops, spectrum, tower["conv2d1"], channels, ops.slice(inside, 0, kFirstTimes));
  spectrum = halve(ops, spectrum, tower["conv2d2"], channels, ops.slice(inside, kFirstTimes, kSecondTimes));
  spectrum = halve(ops, spectrum, tower["conv2d3"], channels, std::nullopt);
  const Matrix flatten = withTapsOutermost(tower["conv_out"].matrix(width, spectrum.x.width), spectrum.bands);
  Value x = b.layers(ops.linear(spectrum.x, {flatten}) + position, tower["layers"], audioLayer);
  x = ops.linear(b.layerNorm(x, tower["ln_post"]), tower["proj1"].linear(width, width, true), Activation::kGelu);
  ops.expose(b.linear(x, tower["proj2"], outputWidth, true), Rows::kTokens);
  return ops.finish();
}

// Sines, then cosines, of periods that grow geometrically.
std::vector<float> sinusoids(int rows, int width) {
  const int half = width / 2;
  std::vector<float> table(static_cast<size_t>(rows) * width);
  for (int row = 0; row < rows; ++row) {
    for (int pair = 0; pair < half; ++pair) {
      const double angle = row * std::pow(10000.0, -1.0 * pair / std::max(half - 1, 1));
      table[row * width + pair] = static_cast<float>(std::sin(angle));
      table[row * width + half + pair] = static_cast<float>(std::cos(angle));
    }
  }
  return table;
}

}  // namespace

bool hasAudioEncoder(const Checkpoint& model) {
  return !model.gguf && outerSettings(model).section("thinker_config").has("audio_config");
}

AudioEncoder::AudioEncoder(const Checkpoint& model, Precision precision) {
  const Settings audio = audioSettings(model);
  const Config config = configureAudioTower(model, audio);
  const int seconds = audio.size("n_window_infer", kMaxCount).value_or(800) / kFramesPerSecond;
  if (seconds == 0) refuseSetting(audio.describe("n_window_infer"), "below 100", "100 or more");
  const int width = readConfig(model).width;
  requireValue(audio, "output_dim", width);
  bins_ = audio.size("num_mel_bins", kMaxCount).value_or(128);

  ModelBuilder b(config, atLeastEightBits(precision));
  std::vector<UsedTensor> used;
  program_ = writeAudioTower(b, Weights(model, config, used)["audio_tower"], bins_,
                             audio.size("downsample_hidden_size", kMaxChannels).value_or(480), width);
  const int tokens = seconds * kTokensPerSecond;
  limits_ = {.maxRows = tokens, .maxSequences = 1, .context = tokens};
  facts_ = {.family = kAudioTower.name,
            .settings = fmt::format("audio layers {} heads {} seconds {}", config.layers.size(), config.heads, seconds),
            .parameters = countParameters(used),
            .width = width,
            .pieceTokens = tokens};
  mel_ = std::make_unique<const LogMel>(bins_);
  positions_ = sinusoids(kTokensPerSecond, config.width);
}

AudioEncoder::~AudioEncoder() = default;

std::vector<float> AudioEncoder::prepare(std::span<const float> samples) const {
  std::vector<float> frames(samples.size() / LogMel::kHop * bins_);
  LogMel::normalize(frames, mel_->compute({samples, std::ssize(samples)}, 0, frames));
  return frames;
}

int AudioEncoder::tokensOf(std::span<const float> frames) const {
  const auto count = static_cast<int>(frames.size() / bins_);
  return count / kFramesPerSecond * kTokensPerSecond + ceilDiv(count % kFramesPerSecond, kFramesPerToken);
}

void AudioEncoder::feed(std::span<const float> frames, int piece, StepInputs& inputs) const {
  const int count = static_cast<int>(frames.size() / bins_);
  // The reference pads a clip's last second with silent frames, unless that is also its first.
  const int convolved = std::min(count, kFramesPerSecond);
  const int firstToken = piece * facts_.pieceTokens;
  const int rows = std::min(facts_.pieceTokens, tokensOf(frames) - firstToken);
  inputs.clear();
  inputs.addRows(rows);
  for (int row = 0; row < rows; ++row) {
    const int place = row % kTokensPerSecond;
    const int second = (firstToken + row) / kTokensPerSecond * kFramesPerSecond;
    const int first = second + place * kFramesPerToken;
    const int end = std::min({first + kFramesPerToken, second + kFramesPerSecond, count});
    std::ranges::copy(frames.subspan(static_cast<size_t>(first) * bins_, static_cast<size_t>(end - first) * bins_),
                      inputs.input(kFramesInput, row).begin());
    float* inside = inputs.input(kInsideInput, row).data();
    for (const int times : {kFirstTimes, kSecondTimes}) {
      for (int time = 0; time < times; ++time) {
        *inside++ = place * kFramesPerToken + time * kFramesPerToken / times < convolved ? 1 : 0;
      }
    }
    const std::span<float> position = inputs.input(kPositionInput, row);
    std::ranges::copy(std::span(positions_).subspan(place * position.size(), position.size()), position.begin());
  }
}

}  // namespace reprise
