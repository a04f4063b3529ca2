// BigVGAN: transposed convolutions, each followed by the mean of several residual blocks.

#include "models/sound/audio_decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/utf8.h"
#include "formats/checkpoint.h"
#include "media/resample.h"
#include "models/family.h"
#include "models/sound/vocoder_config.h"

namespace reprise {
namespace {

constexpr int kOuterTaps = 7;
constexpr int kLowPassTaps = 12;

const Family kBigVgan = {"MiniMax-H3's audio decoder"};

struct BigVganConfig {
  int latentChannels = 0;
  std::vector<int> rates;
  std::vector<int> upTaps;  // for each rate
  std::vector<int> blockTaps;
  std::vector<std::vector<int>> dilations;  // for each of those
};

// The defaults are those of diffusers.
BigVganConfig configureBigVgan(const Settings& settings, const Json& json, const std::string& file) {
  BigVganConfig config{.latentChannels = settings.size("latent_channels", kMaxCount).value_or(32),
                       .rates = readSizes(settings, "decoder_rates", kMaxKernelTaps, {5, 5, 2, 2, 2, 2, 2}),
                       .upTaps = readSizes(settings, "decoder_kernel_sizes", kMaxKernelTaps, {9, 9, 4, 4, 4, 4, 4}),
                       .blockTaps = readSizes(settings, "resblock_kernel_sizes", kMaxKernelTaps, {3, 7, 11})};
  checkedSamplesPerRow(settings, "decoder_rates", config.rates);
  const auto padsEvenly = [](int taps, int rate) { return taps >= rate && (taps - rate) % 2 == 0; };
  if (!std::ranges::equal(config.upTaps, config.rates, padsEvenly)) {
    refuseSetting(settings.describe("decoder_kernel_sizes"), fmt::format("[{}]", fmt::join(config.upTaps, ", ")),
                  "one for each of decoder_rates, which exceeds it by an even number");
  }
  if (std::ranges::any_of(config.blockTaps, [](int taps) { return taps % 2 == 0; })) {
    refuseSetting(settings.describe("resblock_kernel_sizes"), fmt::format("[{}]", fmt::join(config.blockTaps, ", ")),
                  "odd numbers");
  }
  constexpr const char* kDilations = "resblock_dilation_sizes";
  const Json lists = settings.has(kDilations) ? json.at(kDilations) : Json(3, Json{1, 3, 5});
  if (!lists.is_array() || lists.size() != config.blockTaps.size()) {
    refuseSetting(settings.describe(kDilations), printable(lists.dump()), "a list for each of resblock_kernel_sizes");
  }
  for (const Json& list : lists) {
    const Json one = {{kDilations, list}};
    config.dilations.push_back(readSizes(Settings(&one, file), kDilations, kMaxKernelTaps, {}));
  }
  return config;
}

// The snake works at twice the rate, between two low-pass filters, so that its overtones do not fold back.
Signal antiAliasedSnake(Signal x, const Weights& activation) {
  constexpr int kHalf = kLowPassTaps / 2;
  const std::vector<float> up = activation["upsample"].values(".filter", {1, 1, kLowPassTaps});
  std::vector<float> phases;
  for (int tap = 0; tap < kLowPassTaps; ++tap) {
    phases.insert(phases.end(), x.channels, 2 * up[tap < kHalf ? 2 * tap + 1 : 2 * (tap - kHalf)]);
  }
  std::vector<float> down;
  for (const float weight : activation["downsample.lowpass"].values(".filter", {1, 1, kLowPassTaps})) {
    down.insert(down.end(), x.channels, weight);
  }
  const int frames = x.frames();
  x = filter(x, {2 * frames, kHalf, [](int frame, int tap) { return (frame + kHalf - 1) / 2 - tap; }, true}, phases);
  x = snake(x, activation["act"]);
  return filter(x, {frames, kLowPassTaps, [](int frame, int tap) { return 2 * frame + tap + 1 - kHalf; }, true}, down);
}

Signal writeBigVgan(Signal x, const BigVganConfig& config, const Weights& decoder, int width) {
  x = conv(x, decoder["conv_pre"], {width, kOuterTaps});
  for (int stage = 0, block = 0; stage < std::ssize(config.rates); ++stage) {
    const int rate = config.rates[stage];
    const int taps = config.upTaps[stage];
    x = transposedConv(x, decoder["ups"][stage]["0"], x.channels / 2, {taps, rate, (taps - rate) / 2});
    std::optional<Signal> sum;
    for (size_t index = 0; index < config.blockTaps.size(); ++index) {
      const Signal y = ampBlock(x, decoder["resblocks"][block++], config.blockTaps[index], config.dilations[index]);
      sum = sum ? *sum + y : y;
    }
    x = sum->with(sum->value * (1 / static_cast<float>(config.blockTaps.size())));
  }
  return conv(antiAliasedSnake(x, decoder["activation_post"]), decoder["conv_post"],
              {.outputs = 1, .taps = kOuterTaps, .bias = false});
}

}  // namespace

Signal ampBlock(Signal x, const Weights& block, int taps, const std::vector<int>& dilations) {
  for (size_t index = 0; index < dilations.size(); ++index) {
    const auto part = [&](std::string_view list, size_t at) { return block[list][std::to_string(at)]; };
    Signal h = antiAliasedSnake(x, part("activations", 2 * index));
    h = conv(h, part("convs1", index), {x.channels, taps, dilations[index]});
    h = antiAliasedSnake(h, part("activations", 2 * index + 1));
    x = conv(h, part("convs2", index), {x.channels, taps}) + x;
  }
  return x;
}

AudioDecoder buildAudioDecoder(const Checkpoint& checkpoint, Precision precision) {
  const std::string file = (checkpoint.folder / "config.json").string();
  const Settings settings(checkpoint.config.get(), file);
  if (settings.text("_class_name") != "AutoencoderKLMiniMaxH3Audio") {
    fail(ErrorKind::kUnsupported,
         "{} is not MiniMax-H3's audio autoencoder. Name the model's folder, or the folder audio_vae in it.",
         checkpoint.path.string());
  }
  const BigVganConfig config = configureBigVgan(settings, *checkpoint.config, file);
  const Config naming{.family = &kBigVgan};
  std::vector<UsedTensor> used;
  const Weights model(checkpoint, naming, used);

  Builder b(atLeastEightBits(precision));
  const int channels = config.latentChannels;
  Signal x{
      b.scale(b.input(channels), settings.floats("latents_std", channels), settings.floats("latents_mean", channels)),
      channels};
  x = conv(x, model["dec_in_proj"], {settings.size("latent_dim", kMaxChannels).value_or(2048)});
  x = writeBigVgan(x, config, model["decoder"], readDecoderWidth(settings, config.rates.size(), 1024));
  return {settings.size("sampling_rate", kMaxSampleRate).value_or(32000), finishSignal(x)};
}

}  // namespace reprise
