// Code2Wav: a transformer with a sliding window, ConvNeXt blocks that upsample, and a causal decoder like DAC's.

#include "models/sound/code2wav.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "formats/checkpoint.h"
#include "models/conv_weights.h"
#include "models/family.h"
#include "models/sound/vocoder_config.h"

namespace reprise {
namespace {

constexpr int kCode2WavTaps = 7;

const Family kCode2Wav = {"Code2Wav"};

// The defaults are those of transformers.
Config configureCode2Wav(const Settings& settings) {
  Config config = readDecoderSizes(
      settings,
      {.context = 8000, .width = 1024, .hidden = 3072, .layers = 8, .heads = 16, .kvHeads = 16, .epsilon = 1e-5});
  config.family = &kCode2Wav;
  config.activation = readActivation(settings, "hidden_act", Activation::kSilu);
  config.rope = readRopeSettings(settings, config.context);
  config.qkvBias = config.outputBias = settings.flag("attention_bias").value_or(false);
  const int window = settings.size("sliding_window", kMaxContext).value_or(72);
  for (LayerConfig& layer : config.layers) layer.window = window;
  return config;
}

Value scaledLayer(ModelBuilder& b, const LayerConfig& config, const Weights& layer, Value x) {
  const auto scaled = [&](Value y, std::string_view name) {
    return b.ops().scale(y, layer[name].values(".scale", {y.width}));
  };
  const Value attended = llamaAttention(b, config, layer["self_attn"], b.rmsNorm(x, layer["input_layernorm"]));
  x = x + scaled(attended, "self_attn_layer_scale");
  return x + scaled(b.gatedMlp(b.rmsNorm(x, layer["post_attention_layernorm"]), layer["mlp"]), "mlp_layer_scale");
}

Program writeCodeTransformer(const Config& config, const Weights& model, Precision precision) {
  ModelBuilder b(config, atLeastEightBits(precision));
  const Value x = b.layers(b.ops().input(config.width), model["layers"], scaledLayer);
  b.ops().expose(b.rmsNorm(x, model["norm"]), Rows::kTokens);
  return b.ops().finish();
}

Signal causalConv(Signal x, const Weights& layer, int outputs, int taps = kCode2WavTaps, int dilation = 1) {
  return conv(x, layer["conv"], {outputs, taps, dilation, true});
}

Signal convNext(Signal x, const Weights& block) {
  Builder& b = *x.value.builder;
  const Weights depthwise = block["dwconv.conv"];
  const Matrix kernel = kernelMatrix(depthwise, ".weight", {x.channels, 1, kCode2WavTaps});
  Signal h = filter(x, {x.frames(), kCode2WavTaps, [](int frame, int tap) { return frame + tap + 1 - kCode2WavTaps; }},
                    kernel.transposed().readAll(), depthwise.bias(x.channels, true));
  const Weights norm = block["norm"];
  h.value = b.norm(h.value, {Norm::Kind::kLayer, 1e-6F, norm.gain(x.channels), norm.bias(x.channels, true)});
  h = linearOnFrames(h, block["pwconv1"], 4 * x.channels, Activation::kGelu);
  h = linearOnFrames(h, block["pwconv2"], x.channels);
  return x + h.with(b.scale(h.value, block.values(".gamma", {x.channels})));
}

}  // namespace

Signal code2WavBlock(Signal x, const Weights& block, int rate) {
  x = transposedConv(snake(x, block["block.0"]), block["block.1.conv"], x.channels / 2, {2 * rate, rate, rate});
  for (int index = 2; const int dilation : {1, 3, 9}) {
    const Weights unit = block["block"][std::to_string(index++)];
    const Signal h = causalConv(snake(x, unit["act1"]), unit["conv1"], x.channels, kCode2WavTaps, dilation);
    x = causalConv(snake(h, unit["act2"]), unit["conv2"], x.channels, 1) + x;
  }
  return x;
}

void Code2Wav::embed(std::span<const int32_t> codes, std::span<float> out, std::span<float> scratch) const {
  std::ranges::fill(out, 0.0F);
  for (int quantizer = 0; quantizer < quantizers; ++quantizer) {
    embeddings.readRow(int64_t{quantizer} * codebookSize + codes[quantizer], scratch);
    std::ranges::transform(out, scratch, out.begin(), std::plus());
  }
  for (float& sum : out) sum /= static_cast<float>(quantizers);
}

Code2Wav buildCode2Wav(const Checkpoint& checkpoint, Precision precision) {
  const Settings whole = outerSettings(checkpoint);
  if (!whole.has("code2wav_config") || whole.flag("enable_audio_output") == false) {
    fail(
        ErrorKind::kUnsupported,
        "{} has no Code2Wav, so it cannot turn codes into speech. Name a Qwen3-Omni with audio output, in safetensors.",
        checkpoint.path.string());
  }
  const Settings settings = whole.section("code2wav_config");
  const Config config = configureCode2Wav(settings);
  checkProportions(config, checkpoint);
  const std::vector<int> ratios = readSizes(settings, "upsampling_ratios", kMaxKernelTaps, {2, 2});
  const std::vector<int> rates = readSizes(settings, "upsample_rates", kMaxKernelTaps / 2, {8, 5, 4, 3});
  checkedSamplesPerRow(settings, "upsample_rates", rates, checkedSamplesPerRow(settings, "upsampling_ratios", ratios));
  std::vector<UsedTensor> used;
  const Weights model = Weights(checkpoint, config, used)["code2wav"];

  Code2Wav result{.quantizers = settings.size("num_quantizers", kMaxCount).value_or(16),
                  .codebookSize = settings.size("codebook_size", kMaxChannels).value_or(2048)};
  result.embeddings = model["code_embedding"].matrix(int64_t{result.quantizers} * result.codebookSize, config.width);
  result.transformer = writeCodeTransformer(config, model["pre_transformer"], precision);

  Builder b(atLeastEightBits(precision));
  Signal x{b.input(config.width), config.width};
  for (int index = 0; const int ratio : ratios) {
    const Weights stage = model["upsample"][index++];
    x = convNext(transposedConv(x, stage["0.conv"], config.width, {ratio, ratio}), stage["1"]);
  }
  const Weights decoder = model["decoder"];
  x = causalConv(x, decoder[0], readDecoderWidth(settings, rates.size(), 1536));
  // So far it is cheap and reaches far back. Apart from that, the costly rest needs few rows before a piece.
  result.signal.push_back(finishSignal(x));

  x = {b.input(x.value.width), x.channels};
  int index = 1;
  for (const int rate : rates) {
    x = code2WavBlock(x, decoder[index++], rate);
    result.lostSamples = (result.lostSamples + 1) * rate;
  }
  result.signal.push_back(finishSignal(causalConv(snake(x, decoder[index]), decoder[index + 1], 1)));
  return result;
}

}  // namespace reprise
