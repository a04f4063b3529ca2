#include "models/video/video_decoder.h"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <string>

#include "models/conv_weights.h"
#include "models/video/parts.h"

namespace reprise::video {
namespace {

constexpr std::string_view kScaleKey = "spatial_downsample_factors";
// The pixels were normalised as ImageNet's are.
constexpr std::array kPixelMeans = {0.485F, 0.456F, 0.406F};
constexpr std::array kPixelDeviations = {0.229F, 0.224F, 0.225F};

int productAt(const Settings& settings, std::string_view key) {
  constexpr int kMaxScale = 64;
  int product = 1;
  for (const int64_t factor : settings.integers(key)) {
    const std::string what = "the product of " + settings.describe(key);
    product = checkedSize(what, int64_t{product} * checkedSize(what, factor, kMaxScale), kMaxScale);
  }
  return product;
}

// The denoiser's positions and the reference's count of frames hold for this division of time only.
void checkChunks(const Settings& settings) {
  const auto require = [&](std::string_view key, int64_t value, int wanted) {
    requireSetting(settings.describe(key), value, wanted);
  };
  require("temporal_downsample_factors", productAt(settings, "temporal_downsample_factors"), kFramesPerLatent);
  require("clip_length", sizeAt(settings, "clip_length", kMaxCount), kChunkFrames);
  require("token_drop", sizeAt(settings, "token_drop", kMaxCount), kChunkLatents - kTailLatents);
  require("out_channels", sizeAt(settings, "out_channels", kMaxCount), kPixelMeans.size());
}

std::vector<float> decoderFrequencies(const Settings& settings, int headDim) {
  const double rotated = std::floor(headDim * settings.positive("decoder_rope_dim_ratio").value_or(0.75));
  if (rotated < 1 || rotated > headDim || std::fmod(rotated, 2 * kRotaryAxes) != 0) {
    refuseSetting(settings.describe("decoder_rope_dim_ratio"), fmt::format("{} of {} channels", rotated, headDim),
                  "a multiple of 6 within the head");
  }
  return axisFrequencies(static_cast<int>(rotated) / (2 * kRotaryAxes), positiveAt(settings, "decoder_rope_theta"));
}

// The registers, and then a row of zeros.
std::vector<std::vector<float>> readSuffix(const Settings& settings, const Weights& registers, int width) {
  const int count = sizeAt(settings, "decoder_num_register_tokens", kMaxCount);
  const std::vector<float> values = registers.values("", {1, count, width});
  std::vector<std::vector<float>> suffix;
  for (auto row = values.begin(); row != values.end(); row += width) suffix.emplace_back(row, row + width);
  suffix.emplace_back(width);
  return suffix;
}

Value embedLatent(Value latent, const Settings& settings, const Weights& model, int width) {
  Builder& b = *latent.builder;
  const int channels = latent.width;
  Value x = b.scale(latent, settings.floats("latents_std", channels), settings.floats("latents_mean", channels));
  const Weights mixer = model["post_quant_conv"];
  const Matrix kernel = kernelMatrix(mixer, ".weight", {channels, channels, 1, 1, 1});
  x = b.linear(x, {kernel, mixer.bias(channels, true), WeightRole::kExact});
  return b.linear(x, model["decoder.proj_in"].linear(width, channels, true, WeightRole::kExact));
}

Value toPixels(Value x, const Weights& projection, int perColour) {
  Builder& b = *x.builder;
  std::vector<float> gains;
  std::vector<float> shifts;
  for (size_t colour = 0; colour < kPixelMeans.size(); ++colour) {
    gains.insert(gains.end(), perColour, kPixelDeviations[colour]);
    shifts.insert(shifts.end(), perColour, kPixelMeans[colour]);
  }
  return b.scale(b.linear(x, projection.linear(std::ssize(gains), x.width, true, WeightRole::kExact)), gains, shifts);
}

}  // namespace

int readLatentScale(const std::filesystem::path& folder) {
  const Json config = readJsonObject(folder / "config.json");
  return productAt(Settings(&config, (folder / "config.json").string()), kScaleKey);
}

VideoDecoder buildVideoDecoder(const std::filesystem::path& folder, Precision precision) {
  Part part(folder, "AutoencoderKLMiniMaxH3");
  const Settings& settings = part.settings();
  checkChunks(settings);
  const float epsilon = positiveAt(settings, "decoder_norm_eps");
  BlockShape shape{.heads = sizeAt(settings, "decoder_num_attention_heads", kMaxCount),
                   .headDim = sizeAt(settings, "decoder_attention_head_dim", kMaxCount),
                   .biases = true,
                   .headEpsilon = epsilon};
  constexpr int kMaxFactor = 64;
  const int width = shape.heads * shape.headDim;
  shape.hidden = width * sizeAt(settings, "decoder_ffn_mult", kMaxFactor);
  const Weights model = part.weights()["decoder"];
  VideoDecoder decoder{.channels = sizeAt(settings, "latent_channels", kMaxCount),
                       .scale = productAt(settings, kScaleKey),
                       .frequencies = decoderFrequencies(settings, shape.headDim),
                       .suffix = readSuffix(settings, model["register_tokens"], width)};

  Builder b(precision);
  const Value latent = b.input(decoder.channels);
  const Value angles = b.input(2 * kRotaryAxes * static_cast<int>(decoder.frequencies.size()));
  Value x = b.replaceByFeatures(embedLatent(latent, settings, part.weights(), width));
  const int layers = sizeAt(settings, "decoder_num_layers", kMaxCount);
  for (int layer = 0; layer < layers; ++layer) {
    const Weights block = model["transformer_blocks"][layer];
    const Value seen = selfAttention(rmsNorm(x, block["norm1"], epsilon), block["attn"], shape, angles);
    x = x + b.scale(seen, block["scale1"].values("", {width}));
    const Value fed = swiglu(rmsNorm(x, block["norm2"], epsilon), block["ff"], shape);
    x = x + b.scale(fed, block["scale2"].values("", {width}));
  }
  x = b.norm(x, {Norm::Kind::kLayer, epsilon, model["norm_out"].gain(width), model["norm_out"].bias(width, true)});
  b.expose(toPixels(x, model["proj_out"], kFramesPerLatent * decoder.scale * decoder.scale), Rows::kTokens);
  decoder.program = b.finish();
  return decoder;
}

}  // namespace reprise::video
