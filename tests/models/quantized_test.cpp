#include <gmock/gmock.h>

#include "backends/reference/reference_backend.h"
#include "formats/checkpoint.h"
#include "models/adapter_targets.h"
#include "models/model_fixture.h"
#include "support/random_weights.h"

namespace reprise::testing {
namespace {

// Each weight may be off by a half's rounding, 2^-11 of the largest in its group.
constexpr float kPackedTolerance = 1e-2F;

TEST(QuantizedModels, GiveTheLogProbabilitiesOfTheirDequantisedWeights) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(REPRISE_FIXTURES "/quantized")) {
    const Case expected{(entry.path() / "reference").string()};
    EXPECT_LT(errorAgainst(expected, openCheckpoint(entry.path())), kPackedTolerance) << entry.path();
    ++count;
  }
  EXPECT_GT(count, 0);
}

TEST(QuantizedModels, KeepTheIntegersOfSortedAndScaledLayersByDefault) {
  for (const auto& [name, type] : {std::pair{"gptq_act_order", DType::kQ40},
                                   {"compressed_act_order", DType::kQ40},
                                   {"modelopt_int4_awq", DType::kQ40},
                                   {"modelopt_int8_sq", DType::kQ80}}) {
    const Model model = buildModel(openCheckpoint(REPRISE_FIXTURES "/quantized/" + std::string(name)), Precision::kQ8);
    EXPECT_EQ(model.facts.storedTypes.front().type, type) << name;
    for (const Weight& weight : model.program.weights) {
      if (weight.source.tensor().packing == nullptr) continue;
      EXPECT_EQ(weight.source.type(), type) << name;
      EXPECT_EQ(weight.type, type) << name;
    }
  }
}

// With the same random adapter on every projection, whatever the checkpoint.
std::vector<float> adaptedLogitsOf(const Checkpoint& checkpoint) {
  Program program = programOf(checkpoint);
  AdapterTargets targets(checkpoint, program);
  RandomWeights random;
  Adapter adapter;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (!name.ends_with("_proj.weight")) continue;
    const LowRank update{random.matrix(2, tensor.shape[1]), random.matrix(tensor.shape[0], 2), 0.5F};
    adapter.merge(targets.place(name.substr(0, name.rfind('.')), update));
  }
  EXPECT_EQ(adapter.size(), 7);
  program.adapters.push_back(std::move(adapter));

  const StepLimits limits{3, 1, 1, 4, 4, {1}, KvType::kF32};
  const std::vector pages = {PageId{0}};
  const std::vector<std::span<const PageId>> tables(1, pages);
  StepInputs inputs(program, limits);
  inputs.add(std::vector{3, 17, 30}, 0, {.pageTables = tables, .adapter = AdapterId{0}}, 1);
  const auto executable = makeReferenceBackend()->bind(program, limits);
  const std::span<const float> logits = executable->step(inputs)[0];
  return {logits.begin(), logits.end()};
}

TEST(QuantizedModels, TakeAnAdapterAsTheirDequantisedWeightsDo) {
  for (const std::string name : {"gptq_act_order", "modelopt_int8_sq", "compressed_zero_points"}) {
    const Checkpoint packed = openCheckpoint(REPRISE_FIXTURES "/quantized/" + name);
    Checkpoint plain = packed;
    TensorStore store;
    for (const auto& [key, tensor] : packed.tensors) store.put(plain, key, tensor.shape, Matrix(tensor).readAll());
    EXPECT_THAT(adaptedLogitsOf(packed),
                ::testing::Pointwise(::testing::FloatNear(kPackedTolerance), adaptedLogitsOf(plain)))
        << name;
  }
}

}  // namespace
}  // namespace reprise::testing
