// What the tiny checkpoints are too narrow to show.
#include "models/sound/signal.h"

#include <set>

#include "device/device.h"
#include "formats/checkpoint.h"
#include "models/family.h"
#include "models/sound/audio_decoder.h"
#include "models/sound/code2wav.h"
#include "pipeline/runners/signal_chain.h"
#include "support/published_layout.h"
#include "support/random_weights.h"
#include "vocoders/rig.h"

namespace reprise::pipeline {
namespace {

class SignalOn : public ::testing::TestWithParam<Device> {
 protected:
  void addLayer(const std::string& name, const std::vector<int64_t>& kernel, int64_t outputs) {
    const auto add = [&](const char* suffix, const std::vector<int64_t>& shape, int64_t size) {
      Tensor tensor = random.fromValues(random.vector(size), size).tensor();
      tensor.shape = shape;
      checkpoint.tensors[name + suffix] = std::move(tensor);
    };
    add(".weight_v", kernel, kernel[0] * kernel[1] * kernel[2]);
    add(".weight_g", {kernel[0], 1, 1}, kernel[0]);
    add(".bias", {outputs}, outputs);
  }

  testing::RandomWeights random;
  Checkpoint checkpoint;
};
INSTANTIATE_TEST_SUITE_P(Each, SignalOn, testedDevices(), deviceName);

TEST_P(SignalOn, QuantisesWideConvolutionsOnly) {
  constexpr int kWide = 256;
  constexpr int kRows = 9;
  addLayer("up", {kWide, kWide, 4}, kWide);
  addLayer("wide", {kWide, kWide, 3}, kWide);
  addLayer("narrow", {32, kWide, 3}, 32);
  const Family family{"test"};
  const Config config{.family = &family};
  std::vector<UsedTensor> used;
  const Weights model(checkpoint, config, used);
  const Samples input = random.vector(kRows * kWide);

  const auto soundAt = [&](Precision precision, DType wide) {
    Builder b(precision);
    Signal x = transposedConv({b.input(kWide), kWide}, model["up"], kWide, {4, 2, 1});
    x = conv(conv(x, model["wide"], {kWide, 3}), model["narrow"], {32, 3});
    const SignalProgram signal = finishSignal(x);
    std::vector<DType> types;
    for (const Weight& weight : signal.program.weights) types.push_back(weight.type);
    EXPECT_THAT(types, ::testing::ElementsAre(wide, wide, DType::kF32));
    SignalChain chain({signal}, kRows);
    chain.load(*makeBackend({.threads = 2, .device = GetParam()}));
    const ValueRows rows = chain.run(input, 0, kRows, AbandonToken()).value();
    return Samples(rows.data, rows.data + kRows * rows.stride);
  };
  const Samples stored = soundAt(Precision::kStored, DType::kF32);
  // Each bit is worth 6 dB, less what two layers and their inputs add up to.
  EXPECT_GT(decibelsOverNoise(soundAt(Precision::kQ8, DType::kQ80), stored), 40);
}

std::set<DType> quantizedTypes(const Program& program) {
  std::set<DType> types;
  for (const Weight& weight : program.weights) {
    if (infoOf(weight.type).quantized()) types.insert(weight.type);
  }
  return types;
}

TEST(Vocoders, KeepEightBitsWhereTheModelTakesFour) {
  const testing::PublishedModel omni(kFixtures / "omni" / "published");
  const Code2Wav code2Wav = buildCode2Wav(openCheckpoint(omni.folder()), Precision::kQ4);
  const testing::PublishedModel h3(kFixtures / "video" / "published");
  const AudioDecoder decoder = buildAudioDecoder(openCheckpoint(h3.folder() / "audio_vae"), Precision::kQ4);
  for (const Program* program :
       {&code2Wav.transformer, &code2Wav.signal[0].program, &code2Wav.signal[1].program, &decoder.signal.program}) {
    EXPECT_EQ(quantizedTypes(*program), std::set{DType::kQ80});
  }
}

}  // namespace
}  // namespace reprise::pipeline
