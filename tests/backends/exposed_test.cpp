// Rows into and out of a Program, on both back ends.
#include <gmock/gmock.h>

#include <array>

#include "backends/cpu/cpu_backend.h"
#include "backends/harness.h"
#include "backends/reference/reference_backend.h"
#include "base/system.h"

namespace reprise::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;

constexpr std::array kPageIds = {PageId{0}, PageId{1}};
constexpr std::array kTables = {std::span<const PageId>(kPageIds)};
constexpr std::array kText = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5};
constexpr int kRows = kText.size();

class EachBackend : public ::testing::TestWithParam<bool> {
 protected:
  std::unique_ptr<Backend> backend = GetParam() ? makeCpuBackend({.threads = 2}) : makeReferenceBackend();
};

TEST_P(EachBackend, JoinsTheCallersRowsAndZeroesThoseItLeaves) {
  Builder b(Precision::kStored);
  const Value first = b.input(2);
  const Program program = b.finish(b.concat(b.input(1) * 2, first));
  const StepLimits limits{4, 2, 1, 8, 4};
  const auto executable = backend->bind(program, limits);
  StepInputs inputs(program, limits);
  inputs.add(std::span(kText).first(3), 0, {}, 2);
  std::ranges::copy(std::array{1.0F, 2.0F}, inputs.input(InputId{0}, 1).begin());
  inputs.input(InputId{1}, 2)[0] = 3;
  const Logits rows = executable->step(inputs);
  EXPECT_THAT(rows[0], ElementsAre(0, 1, 2));
  EXPECT_THAT(rows[1], ElementsAre(6, 0, 0));

  inputs.clear();
  inputs.add(std::span(kText).first(2), 0, {}, 1);
  EXPECT_THAT(executable->step(inputs)[0], ElementsAre(0, 0, 0));
}

// Two layers, and one of their values: exposed, or else in the logits' place.
struct Tapped {
  static constexpr int kValues = 14;

  Tapped(const Backend& backend, int tap, std::optional<Rows> exposeFor, int outputs) {
    Builder b(Precision::kQ8);
    std::vector<Value> values;
    const auto note = [&](Value x) { return values.emplace_back(x); };
    const auto norm = [&](Value x) { return note(b.norm(x, random.norm(Norm::Kind::kRms, 32))); };
    const auto linear = [&](Value x) { return note(b.linear(x, {random.matrix(32, 32)})); };
    Value x = note(b.embedTokens(random.matrix(kTokens, 32)));
    for (int layer = 0; layer < 2; ++layer) {
      const Value h = linear(norm(x));
      x = note(x + linear(note(b.attention(h, h, h, {16, 0.2F}))));
    }
    x = linear(linear(norm(x)));
    if (exposeFor) b.expose(values.at(tap), *exposeFor);
    const Program program = b.finish(exposeFor ? x : values.at(tap));
    const StepLimits limits{kRows, outputs, 1, 16, 8, {2}};
    executable = backend.bind(program, limits);
    StepInputs inputs(program, limits);
    inputs.add(kText, 0, {kTables}, outputs);
    logits = executable->step(inputs);
  }

  RandomWeights random;
  std::unique_ptr<Executable> executable;
  Logits logits;
};

TEST_P(EachBackend, ExposesAnyValueWithoutChangingABit) {
  const Tapped plain(*backend, Tapped::kValues - 1, std::nullopt, 2);
  for (int tap = 0; tap < Tapped::kValues; ++tap) {
    const Tapped expected(*backend, tap, std::nullopt, kRows);
    for (const Rows kind : {Rows::kTokens, Rows::kOutputs}) {
      SCOPED_TRACE(::testing::Message() << "value " << tap << ", rows " << static_cast<int>(kind));
      const Tapped tapped(*backend, tap, kind, 2);
      const int first = kind == Rows::kTokens ? 0 : kRows - 2;
      for (int row = first; row < kRows; ++row) {
        ASSERT_THAT(tapped.executable->exposed(ExposedId{0})[row - first], ElementsAreArray(expected.logits[row]));
      }
      for (const int row : {0, 1}) ASSERT_THAT(tapped.logits[row], ElementsAreArray(plain.logits[row]));
    }
  }
}

TEST_P(EachBackend, GivesATouchedBlockItsMemoryAndKeepsItsBytes) {
  Builder b(Precision::kStored);
  const Value x = b.input(4096);
  const Program program = b.finish(b.attention(x, x, x, {128}));
  const StepLimits limits{1, 1, 1, 256, 256, {2}, KvType::kF32};
  const auto executable = backend->bind(program, limits);
  const std::vector written(backend->measure(program, limits).perBlock[0], std::byte{7});
  executable->writeState(0, 0, written);
  const uint64_t before = residentBytes();
  for (const int block : {0, 1}) executable->touchState(0, block);
  EXPECT_GT(residentBytes(), before + written.size() / 2);
  std::vector<std::byte> read(written.size());
  executable->readState(0, 0, read);
  EXPECT_TRUE(read == written);
}

INSTANTIATE_TEST_SUITE_P(Rows, EachBackend, ::testing::Bool(),
                         [](const auto& info) { return info.param ? "cpu" : "reference"; });

}  // namespace
}  // namespace reprise::testing
