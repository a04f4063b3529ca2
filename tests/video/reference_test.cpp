#include <gmock/gmock.h>

#include "pipeline/runners/video/tiled_decoder.h"
#include "video/tiny_h3.h"

namespace reprise::pipeline::testing {
namespace {

using VideoReference = TinyH3;

template <class T>
std::vector<float> everyNth(std::span<const T> values, size_t stride, float scale) {
  std::vector<float> kept;
  for (size_t i = 0; i < values.size(); i += stride) kept.push_back(scale * values[i]);
  return kept;
}

TEST_F(VideoReference, TheTextEncoderGivesTheStateAfterLayerFifty) {
  load(only("text_encoder"));
  run({{"text", textValue(prompt)}}, {"text_encoder:hidden"});
  expectClose("text_encoder:hidden", "hidden");

  const Result result = run({{"text", textValue(facts["long_prompt"].get<std::string>())}}, {"text_encoder:hidden"});
  EXPECT_EQ(result.stages[0].steps, 2);
  const Expected end("end_of_long_hidden");
  EXPECT_LE(largestDifference(got["text_encoder:hidden"].samples().last(end.values.size()), end.values), kTolerance);
}

TEST_F(VideoReference, TheDenoiserGivesTheLatentsOfTheSameSeedAndTakesOneStepAtATime) {
  load(only("denoiser"));
  const Result result = run({{"hidden", Expected("hidden").value()}},
                            {"denoiser:video_latents", "denoiser:audio_latents", "denoiser:progress"});
  expectClose("denoiser:video_latents", "video_latents");
  expectClose("denoiser:audio_latents", "audio_latents");
  EXPECT_EQ(result.stages[0].steps, 3);
  const auto progress = got["denoiser:progress"].value().as<int32_t>();
  EXPECT_THAT(std::vector(progress.begin(), progress.end()), ::testing::ElementsAre(0, 3, 1, 3, 2, 3, 3, 3));
}

// A byte is coarser than the tolerance, so this takes the frames before the stage rounds them.
TEST_F(VideoReference, TheVideoDecoderBlendsItsTilesAndChunksIntoTheSameFrames) {
  const Expected latents("video_latents");
  video::VideoDecoder model = video::buildVideoDecoder(folder / "vae", Precision::kStored);
  const video::Tiling tiling{facts["params"]["tile_size"].get<int>() / model.scale,
                             facts["params"]["tile_overlap"].get<int>() / model.scale};
  video::TiledDecoder decoder(std::move(model), tiling, 9, 13);
  decoder.load(*makeBackend(shared.runtime));
  const auto size = [&](int axis) { return static_cast<int>(latents.shape[axis]); };
  decoder.start({latents.values.data(), size(0), size(1), size(2)});
  EXPECT_EQ(decoder.tileCount(), 7 * 2 * 3);
  std::vector<float> pixels;
  while (decoder.tilesDone() < decoder.tileCount()) {
    const std::span<const float> frames = decoder.advance([] { return false; });
    pixels.insert(pixels.end(), frames.begin(), frames.end());
  }
  const float difference =
      largestDifference(everyNth<float>(pixels, facts["pixel_stride"], 1), Expected("pixels").values);
  RecordProperty("pixels", ::testing::PrintToString(difference));
  EXPECT_LE(difference, kTolerance);
}

TEST_F(VideoReference, TheWholePipelineGivesTheSameLatentsFramesAndWaveform) {
  load(whole(facts["params"]));
  const Result result = run({{"text", textValue(prompt)}}, {"denoiser:video_latents", "denoiser:audio_latents",
                                                            "audio_decoder:pcm", "video_decoder:frames"});
  ASSERT_FALSE(result.error) << result.error->what();
  expectClose("denoiser:video_latents", "video_latents");
  expectClose("denoiser:audio_latents", "audio_latents");
  expectClose("audio_decoder:pcm", "waveform");
  const PortValue frames = got["video_decoder:frames"].value();
  EXPECT_EQ(std::vector(frames.shape.begin(), frames.shape.end()), facts["frames"].get<std::vector<int64_t>>());
  EXPECT_EQ(frames.rate, 24);
  const float difference =
      largestDifference(everyNth(frames.as<uint8_t>(), facts["pixel_stride"], 1 / 255.0F), Expected("pixels").values);
  constexpr float kRounding = 0.5F / 255;
  RecordProperty("pixels_beyond_rounding", ::testing::PrintToString(difference - kRounding));
  EXPECT_LE(difference, kRounding + kTolerance);
}

}  // namespace
}  // namespace reprise::pipeline::testing
