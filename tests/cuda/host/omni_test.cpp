#include "omni/rig.h"

namespace reprise::testing::omni {
namespace {

TEST(CudaOmni, GivesTheReferencesTextCodesAndWaveform) {
  pipeline::SharedResources shared{.runtime = exactRuntime(Device::kCuda)};
  pipeline::Pipeline stages(tinyStages(), shared);
  for (const char* name : {"audio", "image"}) expectTheReference(Call(Case(name)).run(stages), Case(name));
}

TEST(CudaOmni, SpeaksWithNarrowWeights) {
  for (const auto weights : {WeightPrecision::kQ8, WeightPrecision::kQ4}) {
    pipeline::SharedResources shared{.runtime = exactRuntime(Device::kCuda)};
    shared.runtime.weights = weights;
    pipeline::Pipeline stages(tinyStages(), shared);
    const Spoken spoken = Call(Case("short_audio"), {{"max_generate_length", 4}, {"talker_max_frames", 3}}).run(stages);
    ASSERT_FALSE(spoken.result.error) << spoken.result.error->what();
    EXPECT_EQ(spoken.codes.size(), 3 * kCodesPerFrame);
    EXPECT_FALSE(spoken.wave.empty());
  }
}

}  // namespace
}  // namespace reprise::testing::omni
