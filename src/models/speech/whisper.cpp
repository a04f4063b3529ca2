// Whisper: two convolutions and a transformer read the audio, and a GPT-2 with cross-attention writes the text.

#include "models/speech/whisper.h"

#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "formats/checkpoint.h"
#include "models/conv_weights.h"
#include "models/encoder.h"
#include "models/family.h"

namespace reprise {
namespace {

constexpr int kTaps = 3;
// Room for the control tokens, a prompt and some text.
constexpr int kMinContext = 16;
constexpr int kMaxPositions = 1 << 14;

const Family kWhisper = {"Whisper"};

// The encoder or the decoder, as the blocks of ModelBuilder read it. The defaults are those of transformers.
Config configure(const Settings& settings, const std::string& side) {
  Config config;
  config.family = &kWhisper;
  config.vocabulary = settings.size("vocab_size", kMaxChannels).value_or(51865);
  config.context = side == "encoder" ? settings.size("max_source_positions", kMaxPositions).value_or(1500)
                                     : settings.size("max_target_positions", kMaxPositions).value_or(448);
  config.width = settings.size("d_model", kMaxChannels).value_or(384);
  config.hidden = settings.size(side + "_ffn_dim", kMaxChannels).value_or(1536);
  config.heads = config.kvHeads = settings.size(side + "_attention_heads", kMaxCount).value_or(6);
  if (config.width % config.heads != 0) {
    refuseSetting(settings.describe(side + "_attention_heads"), std::to_string(config.heads), "divisors of d_model");
  }
  if (config.context < kMinContext) {
    refuseSetting(settings.describe(side == "encoder" ? "max_source_positions" : "max_target_positions"),
                  std::to_string(config.context), fmt::format("{} or more", kMinContext));
  }
  config.headDim = config.width / config.heads;
  config.epsilon = 1e-5F;
  config.activation = settings.text("activation_function").value_or("gelu") == "gelu"
                          ? Activation::kGelu
                          : readActivation(settings, "activation_function", Activation::kGelu);
  config.tiedEmbeddings = settings.flag("tie_word_embeddings").value_or(true);
  config.outputBias = config.mlpBias = true;
  config.layers = plainLayers(settings.size(side + "_layers", kMaxCount).value_or(4), config.headDim);
  return config;
}

Value convolve(ModelBuilder& b, Value x, const Weights& conv, int channels, int stride) {
  const int width = b.config().width;
  const Matrix kernel = kernelMatrix(conv, ".weight", {width, channels, kTaps});
  return b.ops().conv1d(x, {kernel, conv.bias(width, true)}, kTaps, stride, Activation::kGelu);
}

Value queries(ModelBuilder& b, Value x, const Weights& attention) {
  return b.linear(x, attention["q_proj"], x.width, true);
}

// Keys alone have no bias.
std::pair<Value, Value> keysAndValues(ModelBuilder& b, Value x, const Weights& attention) {
  return {b.linear(x, attention["k_proj"], x.width, false), b.linear(x, attention["v_proj"], x.width, true)};
}

ModelBuilder::Qkv selfQkv(ModelBuilder& b, Value x, const Weights& layer) {
  x = b.layerNorm(x, layer["self_attn_layer_norm"]);
  const Value q = queries(b, x, layer["self_attn"]);
  const auto [k, v] = keysAndValues(b, x, layer["self_attn"]);
  return {q, k, v};
}

Value feedForward(ModelBuilder& b, Value x, const Weights& layer) {
  return x + b.mlp(b.layerNorm(x, layer["final_layer_norm"]), layer["fc1"], layer["fc2"]);
}

Value encoderLayer(ModelBuilder& b, const LayerConfig& /*config*/, const Weights& layer, Value x) {
  const Value heard = attendToAll(b, selfQkv(b, x, layer));
  return feedForward(b, x + b.attentionOutput(heard, layer["self_attn.out_proj"]), layer);
}

Program writeEncoder(ModelBuilder& b, const Weights& model, int melBins, const Config& decoder) {
  const Weights encoder = model["encoder"];
  Value x = b.ops().input(Whisper::kFramesPerRow * melBins);
  x = convolve(b, x, encoder["conv1"], melBins, 1);
  x = convolve(b, x, encoder["conv2"], b.config().width, Whisper::kFramesPerRow);
  x = x + b.embedPositions(encoder["embed_positions"]);
  x = b.layerNorm(b.layers(x, encoder["layers"], encoderLayer), encoder["layer_norm"]);
  for (int layer = 0; layer < std::ssize(decoder.layers); ++layer) {
    const auto [k, v] = keysAndValues(b, x, model["decoder.layers"][layer]["encoder_attn"]);
    b.ops().storeKv(k, v, decoder.headDim, 0);
  }
  return b.ops().finish();
}

Program writeDecoder(ModelBuilder& b, const Weights& model, int encoderRows) {
  const auto decoderLayer = [&](ModelBuilder& /*b*/, const LayerConfig& config, const Weights& layer, Value x) {
    const auto [q, k, v] = selfQkv(b, x, layer);
    x = x + b.attentionOutput(b.attention(q, k, v, config), layer["self_attn.out_proj"]);
    const StateId audio = b.ops().crossState(b.config().heads, b.config().headDim, encoderRows);
    const Value asked = queries(b, b.layerNorm(x, layer["encoder_attn_layer_norm"]), layer["encoder_attn"]);
    x = x + b.attentionOutput(b.ops().attend(asked, audio, config.scoreScale), layer["encoder_attn.out_proj"]);
    return feedForward(b, x, layer);
  };
  const Weights decoder = model["decoder"];
  Value x = b.embedTokens(decoder["embed_tokens"]);
  x = x + b.embedPositions(decoder["embed_positions"]);
  x = b.layers(x, decoder["layers"], decoderLayer);
  return b.finish(b.logits(b.layerNorm(x, decoder["layer_norm"]), model["proj_out"]));
}

}  // namespace

bool isWhisperConfig(const Json& config) { return Settings(&config, "config.json").text("model_type") == "whisper"; }

Whisper buildWhisper(const Checkpoint& checkpoint, Precision precision) {
  if (!checkpoint.config || !isWhisperConfig(*checkpoint.config)) {
    fail(ErrorKind::kUnsupported,
         "{} is no Whisper model, so it cannot transcribe. Name one with safetensors, such as openai/whisper-base.",
         checkpoint.path.string());
  }
  const Settings settings = outerSettings(checkpoint);
  const Config encoder = configure(settings, "encoder");
  const Config decoder = configure(settings, "decoder");
  checkProportions(encoder, checkpoint);
  checkProportions(decoder, checkpoint);
  const int melBins = settings.size("num_mel_bins", kMaxCount).value_or(80);
  std::vector<UsedTensor> used;
  ModelBuilder encoderBuilder(encoder, precision);
  ModelBuilder decoderBuilder(decoder, precision);
  return {.melBins = melBins,
          .encoderRows = encoder.context,
          .context = decoder.context,
          .tokens = readWhisperTokens(checkpoint, decoder.vocabulary),
          .encoder = writeEncoder(encoderBuilder, Weights(checkpoint, encoder, used), melBins, decoder),
          .decoder = writeDecoder(decoderBuilder, Weights(checkpoint, decoder, used), encoder.context)};
}

}  // namespace reprise
