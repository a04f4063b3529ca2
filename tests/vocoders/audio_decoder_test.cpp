#include "pipeline/runners/audio_decoder.h"

#include <array>
#include <limits>

#include "vocoders/rig.h"

namespace reprise::pipeline {
namespace {

constexpr int kLatentChannels = 8;

class AudioDecoderTest : public VocoderRig {
 protected:
  AudioDecoderTest() : VocoderRig(audioDecoderRunner(), kFixtures / "video" / "minimax_h3") {}

  static PortValue latents(const Samples& values, int channels) {
    const Shape shape = {channels, std::ssize(values) / channels / kLatentChannels, kLatentChannels};
    return {values.data(), shape, PortKind::kHidden, sizeof(float)};
  }

  const Samples denoised = fixtureTensor("audio_latents", "video/minimax_h3.safetensors");
  const Samples loud = fixtureTensor("loud.latents");
};

class AudioDecoderOn : public AudioDecoderTest, public ::testing::WithParamInterface<Device> {};
INSTANTIATE_TEST_SUITE_P(Each, AudioDecoderOn, testedDevices(), deviceName);

TEST_P(AudioDecoderOn, GivesTheReferencesSound) {
  shared.runtime.device = GetParam();
  load();
  const Chunk stereo = decode(latents(denoised, 2));
  EXPECT_EQ(stereo.value().shape, (Shape{207 * 20, 2}));
  EXPECT_EQ(stereo.layout.rate, 800);
  expectSameSound(stereo.samples(), fixtureTensor("waveform", "video/minimax_h3.safetensors"));

  expectSameSound(decode(latents(loud, 2)).samples(), fixtureTensor("loud.sound"));

  const Chunk mono = decode(latents(fixtureTensor("one_frame.latents"), 1));
  EXPECT_EQ(mono.value().shape, Shape{20});
  expectSameSound(mono.samples(), fixtureTensor("one_frame.sound"));
}

TEST_F(AudioDecoderTest, GivesTheSameBitsInPiecesWhichTakeLessMemory) {
  load();
  const Chunk whole = decode(latents(denoised, 2));
  for (const int frames : {10, 69}) {
    load({{"piece_frames", frames}});
    EXPECT_TRUE(decode(latents(denoised, 2)).bytes == whole.bytes) << frames;
  }
  EXPECT_LT(measure({{"piece_frames", 10}}), measure({{"piece_frames", 4096}}));
}

TEST_F(AudioDecoderTest, KeepsACohortsMembersApart) {
  folder /= "audio_vae";
  load({{"piece_frames", 4}}, 2);
  const Samples one = fixtureTensor("one_frame.latents");
  std::array<StreamChannel, 2> sinks;
  const std::array ids = {submit(latents(loud, 2), sinks[0]), submit(latents(one, 1), sinks[1])};
  pipeline->run();
  for (const RequestId id : ids) EXPECT_EQ(pipeline->take(id).reason, FinishReason::kCompleted);
  expectSameSound(sinks[0].read().samples(), fixtureTensor("loud.sound"));
  expectSameSound(sinks[1].read().samples(), fixtureTensor("one_frame.sound"));
}

TEST_F(AudioDecoderTest, SendsNothingOfAPieceThatWasCancelled) {
  load();
  StreamChannel sink;
  const RequestId id = submit(latents(denoised, 2), sink);
  aroundStep = [&](const Step& step) {
    pipeline->cancel(id);
    step();
  };
  pipeline->run();
  const Result cancelled = pipeline->take(id);
  EXPECT_EQ(cancelled.reason, FinishReason::kCancelled);
  EXPECT_EQ(cancelled.diagnostics()["vocoder"]["audio_seconds"], 0);
  EXPECT_TRUE(sink.read().samples().empty());
}

TEST_F(AudioDecoderTest, AllocatesNothingInItsSteps) {
  load({{"piece_frames", 4}});
  EXPECT_EQ(allocationsInSteps(latents(loud, 2)), 0);
}

TEST_F(AudioDecoderTest, RefusesWhatItCannotUse) {
  const auto names = [](const char* words) { return ::testing::ThrowsMessage<Error>(::testing::HasSubstr(words)); };
  load();
  EXPECT_THAT([&] { decode(latents(loud, 3)); }, names("[1 or 2 channels, frames, 8]"));
  const Samples broken(kLatentChannels, std::numeric_limits<float>::quiet_NaN());
  EXPECT_THAT([&] { decode(latents(broken, 1)); }, names("NaN"));

  const std::filesystem::path vae = folder / "audio_vae";
  for (const char* patch :
       {R"({"decoder_kernel_sizes": [9, 4]})", R"({"decoder_kernel_sizes": [8, 4, 4]})",
        R"({"resblock_kernel_sizes": [3, 6]})", R"({"resblock_dilation_sizes": [[1]]})",
        R"({"resblock_dilation_sizes": [[1], [0]]})", R"({"latents_std": null})",
        R"({"latents_mean": [0, 0, 0, 0, 0, 0, 0, 1e300]})", R"({"decoder_rates": []})", R"({"decoder_dim": 7})"}) {
    const Json changes = Json::parse(patch);
    patchConfig(vae, changes);
    EXPECT_THAT([&] { load(); }, names(changes.begin().key().c_str())) << patch;
  }
  folder = kFixtures / "models" / "llama";
  EXPECT_THAT([&] { load(); }, names("is not MiniMax-H3's audio autoencoder"));
}

}  // namespace
}  // namespace reprise::pipeline
