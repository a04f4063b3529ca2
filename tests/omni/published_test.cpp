#include "base/system.h"
#include "omni/rig.h"
#include "pipeline/memory.h"
#include "support/published_layout.h"

namespace reprise::testing::omni {
namespace {

TEST(PublishedOmni, EveryTensorIsReadAndTooLittleMemoryIsRefusedBeforeLoading) {
  const PublishedModel model(fixture("published"));
  const pipeline::PipelineConfig stages = pipeline::knownPipeline(model.folder()).value();
  pipeline::SharedResources shared{.runtime = {.memoryBytes = uint64_t{16} << 30, .device = Device::kCpu}};
  pipeline::MemoryReport memory;
  const auto measure = [&] { memory = pipeline::measurePipeline(stages, shared, pipeline::builtinRunners()); };
  EXPECT_THAT(model.misfits(measure, {}), ::testing::IsEmpty());
  RecordProperty("tensors", static_cast<int>(model.tensorCount()));

  // 35.3 billion parameters, nearly all at 8.5 bits. The total also counts this process, which a sanitizer swells.
  uint64_t ofStages = 0;
  for (const pipeline::MemoryReport::Stage& stage : memory.stages) ofStages += stage.bytes;
  EXPECT_NEAR(static_cast<double>(ofStages), 35.3e9 * 8.5 / 8, 3e9);
  EXPECT_GE(memory.total, ofStages);
  const uint64_t before = residentBytes();
  try {
    const pipeline::Pipeline refused(stages, shared);
    FAIL();
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), ::testing::HasSubstr("but the limit is 16"));
  }
  EXPECT_LT(residentBytes(), before + (uint64_t{256} << 20));
}

}  // namespace
}  // namespace reprise::testing::omni
