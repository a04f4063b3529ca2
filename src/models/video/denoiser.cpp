// MiniMax-H3 denoises text, sound and picture as one sequence, with the same blocks for all. The timestep enters only
// by a shift, a scale and a gate around each branch, which differ by modality.

#include "models/video/denoiser.h"

#include <fmt/format.h>

#include <string>
#include <utility>

#include "models/fused_weights.h"
#include "models/video/parts.h"

namespace reprise::video {
namespace {

// The vectors that modulate a branch, in the order of their projection. The last norm has only the first two.
enum Term { kShift, kScale, kGate, kTerms };
constexpr int kBlockTerms = 2 * kTerms;
constexpr int kLastTerms = 2;

struct DenoiserSizes {
  int width = 0;
  int layers = 0;
  int timeWidth = 0;
  float epsilon = 0;
  float lastEpsilon = 0;
  BlockShape block;

  int tableWidth() const { return (layers * kBlockTerms + kLastTerms) * width; }
};

DenoiserSizes readDenoiserSizes(const Settings& settings) {
  // Low enough for the table's width to be an int.
  constexpr int kMaxWidth = 1 << 16;
  return {.width = sizeAt(settings, "hidden_size", kMaxWidth),
          .layers = sizeAt(settings, "num_layers", kMaxCount),
          .timeWidth = sizeAt(settings, "time_embed_dim", kMaxChannels),
          .epsilon = positiveAt(settings, "norm_eps"),
          .lastEpsilon = positiveAt(settings, "final_norm_eps"),
          .block = {.heads = sizeAt(settings, "num_attention_heads", kMaxCount),
                    .headDim = sizeAt(settings, "attention_head_dim", kMaxCount),
                    .hidden = sizeAt(settings, "ffn_dim", kMaxChannels),
                    .headEpsilon = positiveAt(settings, "qk_norm_eps"),
                    .headGains = true}};
}

int readPatch(const Settings& settings) {
  constexpr int kMaxPatch = 16;
  const std::vector<int64_t> sides = settings.integers("patch_size");
  if (sides.size() != 3 || sides[0] != 1 || sides[1] != sides[2]) {
    refuseSetting(settings.describe("patch_size"), fmt::format("[{}]", fmt::join(sides, ", ")), "[1, n, n]");
  }
  return checkedSize(settings.describe("patch_size"), sides[1], kMaxPatch);
}

Program writeTimeEmbedder(const Settings& settings, const DenoiserSizes& sizes, const Weights& embedder) {
  Builder b(Precision::kStored);
  const int hidden = sizeAt(settings, "time_embed_hidden_dim", kMaxChannels);
  Value x = b.input(sizeAt(settings, "freq_dim", kMaxCount));
  x = b.linear(x, embedder["linear_1"].linear(hidden, x.width, true), Activation::kSilu);
  // Every projection of the embedding starts with this activation.
  b.expose(b.linear(x, embedder["linear_2"].linear(sizes.timeWidth, hidden, true), Activation::kSilu), Rows::kTokens);
  return b.finish();
}

std::vector<Modulation> listModulations(const DenoiserSizes& sizes, const Weights& model) {
  // The table holds 1 + scale.
  const auto read = [&](const Weights& projection, int terms) {
    LinearWeights weights = projection.linear(int64_t{terms} * sizes.width, sizes.timeWidth, true, WeightRole::kExact);
    for (int term = kScale; term < terms; term += kTerms) {
      for (int channel = 0; channel < sizes.width; ++channel) weights.bias[term * sizes.width + channel] += 1;
    }
    return weights;
  };
  std::vector<Modulation> modulations;
  const int perBlock = kBlockTerms * sizes.width;
  for (int layer = 0; layer < sizes.layers; ++layer) {
    const LinearWeights all = read(model["transformer_blocks"][layer]["adaln_proj.linear"], kModalities * kBlockTerms);
    for (int row = 0; row < kModalities; ++row) {
      modulations.push_back(
          {sliceOutputs(all, row * perBlock, perBlock), static_cast<Modality>(row), layer * perBlock});
    }
  }
  // Nothing reads what becomes of the text.
  const LinearWeights last = read(model["norm_out.linear"], kLastTerms);
  for (const Modality modality : {Modality::kVideo, Modality::kAudio}) {
    modulations.push_back({last, modality, sizes.layers * perBlock});
  }
  return modulations;
}

Program writeRefiner(const Settings& settings, const DenoiserSizes& sizes, const Weights& model, Precision precision) {
  Builder b(precision);
  Value x = b.input(sizeAt(settings, "text_dim", kMaxChannels));
  // A language model's state has a few huge channels, beside which 8-bit activations would lose the others.
  x = b.linear(x, model["context_embedder"].linear(sizes.width, x.width, true, WeightRole::kExact));
  const int layers = settings.count("num_refiner_layers", kMaxCount).value_or(2);
  for (int layer = 0; layer < layers; ++layer) {
    const Weights block = model["token_refiner.refiner_blocks"][layer];
    x = x + selfAttention(rmsNorm(x, block["norm1"], sizes.epsilon), block["attn"], sizes.block, std::nullopt);
    x = x + swiglu(rmsNorm(x, block["norm2"], sizes.epsilon), block["ff"], sizes.block);
  }
  b.expose(rmsNorm(x, model["token_refiner.final_norm"], sizes.lastEpsilon), Rows::kTokens);
  return b.finish();
}

void writeBlocks(Denoiser& denoiser, const DenoiserSizes& sizes, const Weights& model, Precision precision) {
  Builder b(precision);
  b.declareTable(kModalities, sizes.tableWidth());
  // Branches count through the whole model, two for each block.
  const auto term = [&](int branch, Term which) {
    return b.lookUp((branch * kTerms + which) * sizes.width, sizes.width);
  };
  const auto modulated = [&](Value x, int branch) {
    x = x * term(branch, kScale);
    return x + term(branch, kShift);
  };
  const auto gated = [&](Value x, int branch) { return x * term(branch, kGate); };

  Value x = b.input(sizes.width);
  const Value patch = b.input(denoiser.videoChannels * denoiser.patch * denoiser.patch);
  const Value audio = b.input(denoiser.audioChannels);
  const Value angles = b.input(2 * kRotaryAxes * static_cast<int>(denoiser.frequencies.size()));
  const auto embed = [&](Value latent, const Weights& projection, std::vector<float>& bias) {
    LinearWeights weights = projection.linear(sizes.width, latent.width, true, WeightRole::kExact);
    bias = std::exchange(weights.bias, {});
    return b.linear(latent, std::move(weights));
  };
  x = x + embed(patch, model["proj_in"], denoiser.videoBias);
  x = x + embed(audio, model["audio_proj_in"], denoiser.audioBias);

  for (int layer = 0; layer < sizes.layers; ++layer) {
    const Weights block = model["transformer_blocks"][layer];
    Value h = modulated(rmsNorm(x, block["norm1"], sizes.epsilon), 2 * layer);
    x = x + gated(selfAttention(h, block["attn"], sizes.block, angles), 2 * layer);
    h = modulated(rmsNorm(x, block["norm2"], sizes.epsilon), 2 * layer + 1);
    x = x + gated(swiglu(h, block["ff"], sizes.block), 2 * layer + 1);
  }

  x = modulated(rmsNorm(x, model["norm_out.norm"], sizes.lastEpsilon), 2 * sizes.layers);
  b.expose(b.linear(x, model["proj_out"].linear(patch.width, x.width, true, WeightRole::kExact)), Rows::kTokens);
  b.expose(b.linear(x, model["audio_proj_out"].linear(audio.width, x.width, true, WeightRole::kExact)), Rows::kTokens);
  denoiser.blocks = b.finish();
}

}  // namespace

Denoiser buildDenoiser(const std::filesystem::path& folder, Precision precision) {
  Part part(folder, "MiniMaxH3Transformer3DModel");
  const Settings& settings = part.settings();
  const Weights model = part.weights();
  const DenoiserSizes sizes = readDenoiserSizes(settings);
  Denoiser denoiser{
      .videoChannels = sizeAt(settings, "in_channels", kMaxCount),
      .audioChannels = sizeAt(settings, "audio_in_channels", kMaxCount),
      .patch = readPatch(settings),
      .tableWidth = sizes.tableWidth(),
      .frequencies = axisFrequencies(sizeAt(settings, "rope_freq_dim", kMaxCount), positiveAt(settings, "rope_theta")),
      .timeEmbedder = writeTimeEmbedder(settings, sizes, model["time_embedder"]),
      .modulations = listModulations(sizes, model),
      .refiner = writeRefiner(settings, sizes, model, precision)};
  writeBlocks(denoiser, sizes, model, precision);
  return denoiser;
}

}  // namespace reprise::video
