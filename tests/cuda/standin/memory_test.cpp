// What the back end asks of the runtime.
#include <array>

#include "backends/cuda/cuda_backend.h"
#include "backends/harness.h"
#include "base/error.h"
#include "standin/machine.h"

namespace reprise::cuda::standin {
namespace {

constexpr size_t kMiB = size_t{1} << 20;

class CudaMemory : public ::testing::Test {
 protected:
  testing::RandomWeights random;
  Builder b{Precision::kStored};
};

TEST_F(CudaMemory, HoldsATiedTableOnceInBoundedPiecesAndAsMeasured) {
  constexpr size_t kTableBytes = 6 * kMiB;
  const ScopedMachine machine({.largestAllocation = 2 * kMiB});
  const Matrix table = random.fromBytes(std::vector<std::byte>(kTableBytes), DType::kF32, 6144, 256);
  Program program = b.finish(b.linear(b.embedTokens(table), {random.matrix(6144, 256, DType::kQ40)}));
  program.weights.pop_back();
  for (Op& op : program.ops) {
    if (auto* linear = std::get_if<LinearOp>(&op)) linear->projections.front().map.weight = {};
  }
  const StepLimits limits{4, 1, 1, 4};
  EXPECT_THROW(makeCudaBackend({})->bind(program, limits), Error);

  const auto backend = makeCudaBackend({.pieceBytes = kMiB});
  const MemoryNeed need = backend->measure(program, limits);
  EXPECT_NEAR(need.weights, kTableBytes, 1024);
  const auto executable = backend->bind(program, limits);
  EXPECT_GE(allocatedBytes(0), kTableBytes);
  EXPECT_LE(allocatedBytes(0), std::min(need.weights + need.work, kTableBytes + 3 * kMiB));
}

TEST_F(CudaMemory, AStepAllocatesNothingAndWaitsOnce) {
  const Value x = b.embedTokens(random.matrix(testing::kTokens, 32));
  const Value y = b.causalConv(b.attention(x, x, x, {16}), {random.vector(32 * 4)}, Activation::kSilu);
  b.expose(y, Rows::kTokens);
  const Program program = b.finish(b.linear(y, {random.matrix(9, 32, DType::kQ80)}));
  const StepLimits limits{20, 1, 1, 64, 64, {1}, KvType::kF16, 1};
  const auto executable = makeCudaBackend({})->bind(program, limits);
  StepInputs inputs(program, limits);
  const std::array pages{PageId{0}};
  const std::array tables{std::span<const PageId>(pages)};
  int position = 0;
  for (const int count : {20, 1, 1, 1, 1, 1}) {
    inputs.clear();
    inputs.add(std::vector<int32_t>(count), position, {tables, SlotId{0}}, 1);
    position += count;
    const Activity before = activity();
    executable->step(inputs);
    EXPECT_EQ(activity().allocations, before.allocations);
    EXPECT_EQ(activity().waits, before.waits + 1);
  }
}

}  // namespace
}  // namespace reprise::cuda::standin
