// Weights that keep their integers only for an input that is sorted or scaled.
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <thread>

#include "backends/cpu/cpu_backend.h"
#include "backends/harness.h"
#include "backends/reference/reference_backend.h"
#include "formats/checkpoint.h"
#include "program/ranks.h"
#include "program/split.h"

namespace reprise::testing {
namespace {

// SmoothQuant's fixture is tested as a whole model: its scales, 80 times apart, would give random inputs outliers.
constexpr std::array kArrangedFixtures = {"gptq_act_order", "modelopt_int4_awq"};
// Of the root mean square: 8-bit activations in three products in a row, and the rounding of halves in them.
constexpr double kRoundedActivations = 0.15;
constexpr double kRoundedHalves = 0.01;

// Each matrix of the act-order fixture has an order of its own.
Matrix fixtureMatrix(const std::string& fixture, const std::string& module) {
  return Matrix(
      openCheckpoint(REPRISE_FIXTURES "/quantized/" + fixture).tensor("model.layers.0." + module + ".weight"));
}

template <class Kind>
auto countOps(const Program& program) {
  return std::ranges::count_if(program.ops, [](const Op& op) { return std::holds_alternative<Kind>(op); });
}

// A fixture's matrices as a layer with two key heads, and an adapter on each. Widened, they are plain fp32.
struct ArrangedLayer {
  ArrangedLayer(const std::string& fixture, bool widened) {
    Builder b(Precision::kStored);
    const auto weights = [&](const std::string& module) -> LinearWeights {
      const Matrix matrix = fixtureMatrix(fixture, module);
      return {widened ? store.fromValues(matrix.readAll(), matrix.cols()) : matrix};
    };
    Value x = b.embedTokens(random.exactRows(kTokens, 64));
    const Value h = b.linear(b.norm(x, random.norm(Norm::Kind::kRms, 64)), weights("self_attn.q_proj"));
    x = x + b.linear(b.attention(h, h, h, {32, 0.05F}), weights("self_attn.o_proj"));
    const LinearWeights gate = weights("mlp.gate_proj");
    const Value hidden = b.gatedLinear(x, gate, weights("mlp.up_proj"), Activation::kSigmoid);
    program = b.finish(x + b.linear(hidden, weights("mlp.down_proj")));

    // The order of the weights differs with the fusing, so their factors are drawn by shape.
    Adapter& adapter = program.adapters.emplace_back();
    for (size_t index = 1; index < program.weights.size(); ++index) {
      const Matrix& base = program.weights[index].source;
      RandomWeights same;
      const auto factor = [&](int64_t rows, int64_t cols) {
        return store.fromValues(same.matrix(rows, cols).readAll(), cols);
      };
      adapter[static_cast<WeightId>(index)] = {factor(4, base.cols()).forInputOf(base), factor(base.rows(), 4), 0.5F};
    }
  }

  RandomWeights random;
  RandomWeights store;
  Program program;
};

TEST_P(OpSuite, SortsAndScalesChannels) {
  constexpr int kWidth = 601;
  std::vector<int32_t> order(kWidth);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937(1));
  const std::vector<float> scales = random.vector(kWidth);
  for (const Arrangement& arrangement : {Arrangement{order}, Arrangement{{}, scales}, Arrangement{order, scales}}) {
    Program program = b.finish(b.slice(input(kWidth), 0, kWidth));
    const SliceOp copy = std::get<SliceOp>(program.ops.back());
    program.ops.back() = ArrangeOp{copy.in, std::make_shared<const Arrangement>(arrangement), copy.out};
    expectNearReference(program, 1e-7, {.chunk = 8, .mates = 2});
  }
}

TEST_P(OpSuite, GivesArrangedWeightsTheSameBitsHoweverTheyAreFed) {
  for (const char* fixture : kArrangedFixtures) {
    SCOPED_TRACE(fixture);
    const ArrangedLayer layer(fixture, false);
    for (const AdapterId adapter : {kNoAdapter, AdapterId{0}}) {
      expectNearReference(layer.program, kRoundedActivations, {.adapter = adapter});
      EXPECT_TRUE(runCpu(layer.program, {.chunk = 1, .threads = 3, .mates = 2, .adapter = adapter}) ==
                  runCpu(layer.program, {.adapter = adapter}));
    }
  }
}

TEST(ArrangedWeights, GiveWhatTheWidenedOnesDoWithAndWithoutAnAdapter) {
  const auto backend = makeReferenceBackend();
  for (const char* fixture : kArrangedFixtures) {
    SCOPED_TRACE(fixture);
    const ArrangedLayer kept(fixture, false);
    const ArrangedLayer widened(fixture, true);
    EXPECT_GT(countOps<ArrangeOp>(kept.program), 0);
    for (const Weight& weight : std::span(kept.program.weights).subspan(1))
      EXPECT_TRUE(infoOf(weight.type).quantized());
    for (const Feeding feeding : {Feeding{}, Feeding{.adapter = AdapterId{0}}}) {
      expectNear(feed(*backend, kept.program, feeding), feed(*backend, widened.program, feeding), kRoundedHalves, 64);
    }
  }
}

TEST(ArrangedWeights, StayJoinedWhereTheirOrdersAreEqual) {
  // Each is read anew, so that only their contents are equal.
  const auto part = [](const char* module, int first) {
    return LinearWeights{fixtureMatrix("gptq_act_order", module).sliceRows(first, 32)};
  };
  const auto countsWith = [&](const char* other) {
    Builder b(Precision::kQ8);
    const Value x = b.input(64);
    const Value first = b.linear(x, part("mlp.up_proj", 0));
    const Program program =
        b.finish(b.concat(first, b.gatedLinear(x, part("mlp.up_proj", 32), part(other, 64), Activation::kSilu)));
    return std::pair<int, int>(countOps<ArrangeOp>(program), countOps<LinearOp>(program));
  };
  EXPECT_EQ(countsWith("mlp.up_proj"), std::pair(1, 1));
  EXPECT_EQ(countsWith("mlp.gate_proj"), std::pair(2, 3));
}

TEST(ArrangedWeights, AreWidenedInExperts) {
  const auto typeIn = [](const char* fixture) {
    Builder b(Precision::kStored);
    const ExpertWeights expert{{}, fixtureMatrix(fixture, "mlp.up_proj"), fixtureMatrix(fixture, "mlp.down_proj")};
    const Value x = b.input(64);
    return b.finish(b.experts(x, b.input(1), {expert}, 1, true, Activation::kSilu)).weights.back().type;
  };
  EXPECT_EQ(typeIn("gptq_act_order"), DType::kF16);
  EXPECT_EQ(typeIn("compressed_zero_points"), DType::kQ8Z);
}

TEST(ArrangedWeights, AreCutForRanks) {
  for (const char* fixture : kArrangedFixtures) {
    SCOPED_TRACE(fixture);
    const ArrangedLayer layer(fixture, false);
    const ProgramSplit split(layer.program, 2);
    ASSERT_EQ(split.obstacle(), "");
    const bool sorted = std::string_view(fixture) == "gptq_act_order";
    EXPECT_EQ(countOps<AllReduceOp>(split.partOf(1).program), sorted ? 4 : 2);
    EXPECT_EQ(split.largestSum({.maxRows = 1, .maxOutputs = 1}), sorted ? 128 : 64);
    const Feeding feeding{.adapter = AdapterId{0}};
    const auto expectSameOnTwo = [&](const Backend& backend, double tolerance) {
      const Ranks ranks = joinInMemory(2);
      const std::jthread other([&] { feed(backend, split.partOf(1, ranks[1]).program, feeding); });
      const std::vector<float> logits = feed(backend, split.partOf(0, ranks[0]).program, feeding);
      expectNear(logits, feed(backend, layer.program, feeding), tolerance, 64);
    };
    expectSameOnTwo(*makeReferenceBackend(), kExact);
    expectSameOnTwo(*makeCpuBackend({.threads = 1}), kRoundedActivations);
  }
}

}  // namespace
}  // namespace reprise::testing
