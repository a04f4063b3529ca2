#include <gmock/gmock.h>

#include "pipeline/memory.h"
#include "pipeline/runners/video/clip.h"
#include "pipeline/runners/video/noise.h"
#include "pipeline/runners/video/stages.h"
#include "pipeline/runners/video/tiled_decoder.h"
#include "support/expect_error.h"
#include "support/published_layout.h"
#include "video/tiny_h3.h"

namespace reprise::pipeline::testing {
namespace {

class PublishedH3 : public TinyH3 {
 protected:
  PublishedH3() {
    std::filesystem::copy(folder / "tokenizer", model.folder() / "tokenizer");
    shared.runtime.context = 0;
  }

  PipelineConfig config() const { return knownPipeline(model.folder()).value(); }

  const reprise::testing::PublishedModel model{videoFixture("published")};
};

TEST_F(PublishedH3, EveryTensorIsReadInItsShapeOrKnowinglyIgnored) {
  const std::vector<std::string> ignored = {
      // Only the state after layer 50 is read, and only of text.
      R"(text_encoder/model\.language_model\.layers\.(5\d|6\d)\..*)",
      R"(text_encoder/(model\.language_model\.norm|lm_head)\.weight)",
      R"(text_encoder/model\.visual\..*)",
      // Nothing is encoded.
      R"(vae/(encoder|quant_conv)\..*)",
      R"(audio_vae/(encoder|pre_block|mean_proj|logs_proj)\..*)",
  };
  EXPECT_THAT(model.misfits([&] { measurePipeline(config(), shared, builtinRunners()); }, ignored),
              ::testing::IsEmpty());
  RecordProperty("tensors", static_cast<int>(model.tensorCount()));
}

TEST_F(PublishedH3, TheMemoryHoldsNeitherTheTimestepProjectionsNorAMatrixOfScores) {
  shared.runtime.weights = WeightPrecision::kQ8;
  const MemoryReport memory = measurePipeline(config(), shared, builtinRunners());
  const auto gigabytes = [&](const char* id) {
    return static_cast<double>(std::ranges::find(memory.stages, id, &MemoryReport::Stage::id)->bytes) / 1e9;
  };
  constexpr double kBytesPerWeight = 34.0 / 32;
  // 52 blocks of 385M weights stay. The projections would add 13.8 GB, and 40,000 rows' scores 6.4 GB for each head.
  constexpr double kActivations = 40'000 * 90'000.0 * sizeof(float) / 1e9;
  EXPECT_GT(gigabytes("denoiser"), 52 * 0.385 * kBytesPerWeight);
  EXPECT_LT(gigabytes("denoiser"), 52 * 0.385 * kBytesPerWeight + kActivations + 5);
  // 50 layers of 488M, and the embeddings.
  EXPECT_NEAR(gigabytes("text_encoder"), (50 * 0.4876 + 0.778) * kBytesPerWeight + 0.5, 0.5);
}

TEST_F(PublishedH3, TooLittleMemoryIsRefusedBeforeAnyStageIsMade) {
  // The text encoder alone would fit.
  shared.runtime.weights = WeightPrecision::kQ4;
  shared.runtime.memoryBytes = uint64_t{20} << 30;
  Runners runners = builtinRunners();
  for (auto& [name, runner] : runners) {
    runner.create = [](const StageInitContext&) -> std::unique_ptr<IStage> { throw std::logic_error("it loads"); };
  }
  EXPECT_THAT([&] { load(config(), runners); },
              reprise::testing::failsWith(ErrorKind::kCapacity, "the limit is 20", "\"denoiser\"", "--memory"));
}

TEST_F(PublishedH3, TheCanvasTheTilesAndTheScheduleAreTheReferences) {
  const video::Clip clip;
  EXPECT_EQ(Json({clip.height, clip.width}), facts["published_canvas"]);
  const int scale = video::readLatentScale(model.folder() / "vae");
  for (const auto& [side, starts] : facts["published_tiles"].items()) {
    std::vector<int> found =
        video::tileStarts(std::stoi(side) / scale, {kDefaultTileSize / scale, kDefaultTileOverlap / scale});
    for (int& start : found) start *= scale;
    EXPECT_EQ(found, starts.get<std::vector<int>>()) << side;
  }
  const auto schedule = video::NoiseSchedule::read(model.folder() / "scheduler");
  ASSERT_EQ(facts["published_sigmas"].size(), clip.levels);
  for (int step = 0; step < clip.levels; ++step) {
    EXPECT_NEAR(schedule.noiseAt(step, clip.steps()), facts["published_sigmas"][step].get<float>(), 1e-6);
  }
}

}  // namespace
}  // namespace reprise::pipeline::testing
