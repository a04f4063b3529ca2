// Every op, on every instruction set, against the scalar reference.
#include "backends/harness.h"
#include "base/half.h"
#include "program/passes.h"

namespace reprise::testing {
namespace {

// Where activations are rounded to 8 bits, each is off by up to 1/254 of its block's largest.
constexpr double kEightBits = 0.1;

int columnsFor(const DTypeInfo& info) { return info.quantized() ? std::max(3 * 32, 2 * info.blockSize) : 45; }

DType typeOf(const DTypeInfo& info) { return static_cast<DType>(&info - kDTypes.data()); }

TEST_P(OpSuite, EmbedsFromEveryType) {
  for (const DTypeInfo& info : kDTypes) {
    SCOPED_TRACE(info.name);
    expectNearReference(b.finish(b.embedTokens(random.matrix(kTokens, columnsFor(info), typeOf(info)))), 1e-6);
  }
}

TEST_P(OpSuite, AddsPositionEmbeddings) {
  const Value tokens = input(37);
  expectNearReference(b.finish(tokens + b.embedPositions(random.matrix(30, 37))), 1e-7);
}

TEST_P(OpSuite, MultipliesEveryTypeWithTheSameBitsForAnyCountOfRows) {
  for (const DTypeInfo& info : kDTypes) {
    SCOPED_TRACE(info.name);
    const int columns = columnsFor(info);
    const Program program = b.finish(b.linear(input(columns), weights(171, columns, typeOf(info))));
    expectNearReference(program, kExact, {.tokens = 35});
    const std::vector<float> whole = runCpu(program, {.tokens = 35});  // enough rows for panels to be unpacked
    for (int rows = 1; rows <= 9; ++rows) {
      EXPECT_TRUE(runCpu(program, {.tokens = 35, .chunk = rows, .threads = 1 + rows % 3}) == whole) << rows << " rows";
    }
  }
}

TEST_P(OpSuite, MultipliesMoreChannelsThanAThreadHoldsAtOnce) {
  const Program program = b.finish(b.linear(input(32), weights(4500, 32, DType::kQ80)));
  for (const int chunk : {1, 3, 11}) expectNearReference(program, kExact, {.tokens = 11, .chunk = chunk});
}

TEST_P(OpSuite, GatesWithTheSameBitsWhereOnlySomePanelsCanBeUnpackedAtATime) {
  // Unpacked, a panel takes some 20 bytes for each column: so here 8 fit with their gates, then 2, and then none.
  for (const int columns : {1024, 3072, 6144}) {
    for (const auto& [gate, up] : {std::pair{DType::kQ6K, DType::kQ40}, {DType::kQ4K, DType::kQ80}}) {
      const Program program = b.finish(
          b.gatedLinear(input(columns), weights(100, columns, gate), weights(100, columns, up), Activation::kSilu));
      EXPECT_TRUE(runCpu(program, {.tokens = 26}) == runCpu(program, {.tokens = 26, .chunk = 13})) << columns;
    }
  }
}

TEST_P(OpSuite, DoesNotSaturateOnTheLargestProducts) {
  std::vector<float> extremes(kTokens * 32, 127);
  std::fill(extremes.begin() + kTokens / 2 * 32, extremes.end(), -127);
  for (const DType type : {DType::kQ80, DType::kQ40, DType::kQ50, DType::kIq4Nl}) {
    for (const int code : {0x00, 0x7F, 0x80, 0xFF}) {
      if (type == DType::kQ80 && code == 0) continue;
      // These types are a half, here 1.0, and then their codes.
      std::vector<std::byte> block(infoOf(type).blockBytes, static_cast<std::byte>(code));
      block[0] = std::byte{0x00};
      block[1] = std::byte{0x3C};
      const Value x = b.embedTokens(random.fromValues(extremes, 32));
      expectNearReference(b.finish(b.linear(x, {random.fromBytes(block, type, 1, 32)})), 1e-7);
    }
  }
}

TEST_P(OpSuite, DoesNotSaturateOnTheLargestSixBitProducts) {
  // Q6_K is its codes, 16 scales of groups, and a half.
  std::vector<std::byte> block(infoOf(DType::kQ6K).blockBytes, std::byte{0xFF});
  block.end()[-2] = std::byte{0x00};
  block.back() = std::byte{0x3C};
  for (const float extreme : {127.0F, -127.0F}) {
    const Value x = b.embedTokens(random.fromValues(std::vector<float>(kTokens * 256, extreme), 256));
    expectNearReference(b.finish(b.linear(x, {random.fromBytes(block, DType::kQ6K, 1, 256)})), 1e-7);
  }
}

TEST_P(OpSuite, ActivatesAndGatesOverAWideRange) {
  for (const Activation activation : {Activation::kSilu, Activation::kGeluTanh, Activation::kSigmoid, Activation::kTanh,
                                      Activation::kReluSquared, Activation::kGelu}) {
    expectNearReference(b.finish(b.linear(input(40), weights(53, 40), activation)), kExact);
    expectNearReference(b.finish(b.linear(input(40), {random.matrix(53, 40), random.vector(53, 200)}, activation)),
                        1e-6);
    const Value gated =
        b.gatedLinear(input(64), weights(53, 64, DType::kQ40), weights(53, 64, DType::kBf16), activation);
    expectNearReference(b.finish(gated), kExact);
  }
}

TEST_P(OpSuite, RunsANormThreeProjectionsAndAResidualAsFusedOps) {
  for (const DType type : {DType::kF32, DType::kQ80}) {
    const Value x = input(96);
    const Value h = b.norm(x, random.norm(Norm::Kind::kRms, 96));
    const Value q = b.linear(h, weights(96, 96, type));
    const Value k = b.linear(h, weights(96, 96, DType::kF16));
    const Value v = b.linear(h, weights(96, 96, type));
    const Value mixed = x + b.linear(q, weights(96, 96));
    const Program program = b.finish(mixed + (k + v));
    for (const int chunk : {1, 21})
      expectNearReference(program, type == DType::kF32 ? kExact : kEightBits, {.chunk = chunk});
  }
}

TEST_P(OpSuite, NormalisesRowsAndHeads) {
  for (const Norm::Kind kind : {Norm::Kind::kRms, Norm::Kind::kLayer}) {
    for (const int size : {6, 42, 126})
      expectNearReference(b.finish(b.norm(input(126), random.norm(kind, size))), kExact);
  }
}

TEST_P(OpSuite, NormalisesGroupsUnderOneGain) {
  Norm norm = random.norm(Norm::Kind::kLayer, 63);
  norm.run = 21;
  expectNearReference(b.finish(b.norm(input(126), norm)), kExact);
}

TEST_P(OpSuite, ScalesCapsMultipliesAndSlices) {
  const Value x = input(42);
  const Value capped = b.pointwise(x * 40, {Activation::kTanh, 30, 1.0F / 30}, input(42));
  const Value gated = capped * b.pointwise(b.slice(x, 5, 1), {Activation::kSigmoid});
  expectNearReference(b.finish(b.slice(gated, 3, 9, 14)), kExact);
}

TEST_P(OpSuite, ConvolvesCausally) {
  for (const int taps : {2, 4}) {
    const ConvWeights conv{random.vector(53 * taps), random.vector(taps == 2 ? 0 : 53)};
    const Program program = b.finish(b.causalConv(input(53), conv, Activation::kSilu));
    for (const int chunk : {1, 2, 21}) expectNearReference(program, kExact, {.chunk = chunk, .mates = 1, .moveAt = 1});
  }
}

TEST_P(OpSuite, ScansAsMambaAndByTheDeltaRule) {
  for (const int valueDim : {6, 64, 104}) {
    for (const bool delta : {false, true}) {
      SCOPED_TRACE(::testing::Message() << "values of " << valueDim << (delta ? ", delta rule" : ""));
      Scan scan{
          2, random.vector(6, 0.4F, -0.5F), random.vector(6), random.vector(delta ? 0 : 6), 0.2F, 1.5F, valueDim == 6};
      const Value values = input(6 * valueDim);
      const Value y = delta ? b.deltaRule(input(2 * 19), input(2 * 19), values, input(6), input(6), scan)
                            : b.stateScan(values, input(2 * 19), input(2 * 19), input(6), scan);
      expectNearReference(b.finish(y), kExact, {.tokens = 30, .chunk = 7, .mates = 1, .moveAt = 10});
    }
  }
}

TEST_P(OpSuite, AttendsToSinksAndToAnotherLayersState) {
  for (const Reach reach : {Reach{20, 3}, Reach{9, 260}}) {
    const StateId state = b.storeKv(input(12), input(12), 12, 0);
    const Value first = b.attend(input(24), state, 0.5F);
    Program program = b.finish(b.attend(first, state, 2));
    imposeWindow(program, reach);
    const std::vector<float> whole = runCpu(program, {.tokens = 550, .threads = 1});
    expectNearReference(program, 5e-5, {.tokens = 550});
    EXPECT_TRUE(runCpu(program, {.tokens = 550, .chunk = 2, .pageSize = 4}) == whole);
    EXPECT_TRUE(runCpu(program, {.tokens = 550, .chunk = 90, .pageSize = 32}) == whole);
  }
}

TEST_P(OpSuite, RoutesByBiasedSigmoidsToExpertsWithoutGates) {
  std::vector<ExpertWeights> plain = experts(7, 40, 27, DType::kF32);
  for (ExpertWeights& expert : plain) expert.gate.reset();
  const Value x = input(40);
  const Routing routing{true, random.vector(7), random.vector(7, 1, 2)};
  expectNearReference(
      b.finish(b.experts(x, b.linear(x, weights(7, 40)), plain, 3, true, Activation::kReluSquared, routing)), kExact);
}

TEST_P(OpSuite, RotatesWholeAndPartHeads) {
  for (const int pairs : {21, 5}) {
    expectNearReference(b.finish(b.rope(input(126), {42, random.vector(pairs), 1.25F})), kExact);
  }
}

TEST_P(OpSuite, AttendsAcrossSplitsAndWindows) {
  struct Case {
    int heads, kvHeads, headDim, window, tokens, chunk, pageSize;
  };
  for (const KvType kv : {KvType::kF32, KvType::kF16, KvType::kQ8}) {
    for (const Case c : {Case{3, 1, 10, 0, 530, 100, 64}, Case{2, 2, 24, 37, 300, 1, 4}, Case{14, 2, 80, 0, 35, 20, 8},
                         Case{1, 1, 6, 270, 560, 3, 256}, Case{100, 1, 2, 1, 5, 5, 16}}) {
      SCOPED_TRACE(::testing::Message() << "state type " << static_cast<int>(kv) << ", head of " << c.headDim);
      const Value q = input(c.heads * c.headDim);
      const Value k = b.embedPositions(
          random.fromValues(random.vector(c.tokens * c.kvHeads * c.headDim, 2), c.kvHeads * c.headDim));
      const Value v = input(c.kvHeads * c.headDim);
      expectNearReference(b.finish(b.attention(q, k, v, {c.headDim, 0.6F, c.window})), 5e-5,
                          {.tokens = c.tokens, .chunk = c.chunk, .pageSize = c.pageSize, .kv = kv});
    }
  }
}

TEST_P(OpSuite, KeepsStateBeyondTheRangeOfHalvesFinite) {
  const Value huge = b.embedTokens(random.fromValues(random.vector(kTokens * 16, 4 * kHalfMax), 16));
  const Value small = input(16);
  expectNearReference(b.finish(b.attention(small, small, huge, {16})), kExact, {.kv = KvType::kF16});
}

TEST_P(OpSuite, RoutesRowsToExperts) {
  for (const bool renormalize : {false, true}) {
    for (const DType type : {DType::kF32, DType::kQ40}) {
      const Value x = input(64);
      const Value router = b.linear(x, weights(7, 64));
      const int hidden = type == DType::kF32 ? 27 : 96;
      const Program program =
          b.finish(b.experts(x, router, experts(7, 64, hidden, type), 3, renormalize, Activation::kSilu));
      for (const int chunk : {1, 21})
        expectNearReference(program, type == DType::kF32 ? kExact : kEightBits, {.chunk = chunk});
    }
  }
}

TEST_P(OpSuite, PassesNanOnRatherThanHidingIt) {
  const Value x = b.norm(b.embedTokens(random.fromValues(std::vector<float>(kTokens * 32, NAN), 32)),
                         random.norm(Norm::Kind::kRms, 32));
  const Value y =
      b.experts(x, b.linear(x, weights(3, 32)), experts(3, 32, 32, DType::kQ80), 2, true, Activation::kSilu);
  for (const float logit : runCpu(b.finish(b.linear(y, weights(5, 32, DType::kQ80))), {}))
    ASSERT_TRUE(std::isnan(logit));
}

TEST_P(OpSuite, GivesTheSameBitsHoweverASequenceIsFed) {
  Value x = input(64);
  for (const int window : {0, 90}) {
    const Value h = b.norm(x, random.norm(Norm::Kind::kRms, 64));
    const Value q = b.linear(h, weights(96, 64, DType::kQ80));
    const Value k = b.linear(h, weights(48, 64, DType::kQ51));
    const Value v = b.linear(h, weights(48, 64, DType::kBf16));
    const Rope rope{24, random.vector(12)};
    const Value keys = b.rope(k, rope);
    const Value attended = b.attention(b.rope(q, rope), keys, v, {24, 0.3F, window});
    x = x + b.linear(attended, weights(64, 96, DType::kQ40));
    const Value router = b.linear(x, weights(5, 64));
    x = x + b.experts(x, router, experts(5, 64, 32, DType::kQ80), 2, true, Activation::kSilu);
  }
  const Value mixed = b.causalConv(x, {random.vector(64 * 4)}, Activation::kSilu);
  const Scan scan{1, random.vector(2, 0.1F, -0.2F), random.vector(2)};
  const Value keys = b.slice(mixed, 0, 10);
  x = x + b.deltaRule(keys, keys, mixed, b.slice(x, 0, 2), b.slice(x, 2, 2), scan);
  const Program program = b.finish(b.stateScan(x, keys, keys, b.slice(x, 4, 2), scan));

  for (const KvType kv : {KvType::kF32, KvType::kF16, KvType::kQ8}) {
    constexpr int kLength = 540;
    const std::vector<float> whole = runCpu(program, {.tokens = kLength, .threads = 1, .kv = kv});
    ASSERT_TRUE(std::ranges::all_of(whole, [](float logit) { return std::isfinite(logit); }));
    for (const Feeding feeding :
         {Feeding{kLength, 1, 32, 2, 0, kv}, Feeding{kLength, 3, 4, 1, 1, kv}, Feeding{kLength, 2, 256, 2, 2, kv},
          Feeding{kLength, 77, 8, 5, 9, kv, 300}, Feeding{kLength, 257, 64, 3, 1, kv, 2}}) {
      EXPECT_TRUE(runCpu(program, feeding) == whole)
          << "chunks of " << feeding.chunk << ", state " << static_cast<int>(kv);
    }
  }
}

}  // namespace
}  // namespace reprise::testing
