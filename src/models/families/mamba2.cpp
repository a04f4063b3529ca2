// Mamba-2: pre-norm layers of one state-space mixer each, with no attention and no feed-forward layer.

#include "models/families/mamba2_mixer.h"

namespace reprise {
namespace {

// Nothing in the model limits its context, so no config states one. llama.cpp's converter writes this.
constexpr int kContext = 1 << 20;

// norm_before_gate is not read: Codestral Mamba's config sets it, though its norm comes after the gate.
Config configureMamba2(const Settings& settings) {
  if (settings.flag("rms_norm") == false) refuseSetting(settings.describe("rms_norm"), "false", "true");
  refuseSizesByLayer(settings);
  return {.vocabulary = settings.size("vocab_size", kMaxChannels).value_or(32768),
          .context = kContext,
          .width = settings.size("hidden_size", kMaxChannels).value_or(4096),
          .epsilon = static_cast<float>(settings.positive("layer_norm_epsilon").value_or(1e-5)),
          .tiedEmbeddings = settings.flag("tie_word_embeddings").value_or(false),
          .layers = std::vector<LayerConfig>(settings.size("num_hidden_layers", kMaxCount).value_or(64)),
          .own = readMamba2(settings, {.heads = "num_heads",
                                       .groups = {"n_groups"},
                                       .state = "state_size",
                                       .taps = {"conv_kernel"},
                                       .headDim = "head_dim"})};
}

Config configureMamba2Gguf(const GgufKeys& keys) {
  Config config = readGgufSizes(keys);
  config.own = readGgufMamba2(keys);
  return config;
}

Value mixer(ModelBuilder& b, const LayerConfig& /*config*/, const Weights& weights, Value x) {
  return mamba2Mixer(b, b.config().ownAs<Mamba2Config>(), weights, x);
}

Value writeMamba2(ModelBuilder& b, const Weights& model) { return mambaBackbone(b, model, mixer); }

const std::vector<TensorName> kNames = mambaNamesWith({});

}  // namespace

const Family kMamba2 = {"Mamba-2", {"mamba2"},          "mamba2", configureMamba2, writeMamba2,
                        {},        configureMamba2Gguf, kNames,   "backbone."};

}  // namespace reprise
