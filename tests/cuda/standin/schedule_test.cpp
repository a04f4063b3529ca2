// What only the stand-in can show: that no result depends on the order of threads, and that each barrier is needed.
#include <array>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <map>
#include <numeric>

#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/readback.h"
#include "backends/harness.h"
#include "standin/device.h"
#include "standin/grid.h"

namespace reprise::cuda::standin {
namespace {

using testing::Feeding;
using testing::kTokens;

using Work = std::function<std::vector<float>()>;

struct Workload {
  Work run;
  std::vector<float> expected;
  std::set<Barrier> reached;

  bool staysTheSame(Order order, std::optional<Barrier> without = std::nullopt) const {
    const Schedule schedule(order, without);
    return run() == expected;
  }
};

// The first sequence fills most of a block's queries, and the second then takes their places.
std::vector<float> prefillTwoSequences(const Program& program) {
  const StepLimits limits{66, 66, 2, 64, 64, {2}};
  const std::array pages{PageId{0}, PageId{1}};
  StepInputs inputs(program, limits);
  for (const auto& [page, count] : {std::pair(0, 14), {1, 52}}) {
    std::vector<int32_t> tokens(count);
    std::iota(tokens.begin(), tokens.end(), page);
    inputs.add(tokens, 0, {std::array{std::span<const PageId>(&pages[page], 1)}}, count);
  }
  const auto executable = makeCudaBackend({})->bind(program, limits);
  const Logits logits = executable->step(inputs);
  std::vector<float> result;
  for (int row = 0; row < inputs.rows(); ++row) result.insert(result.end(), logits[row].begin(), logits[row].end());
  return result;
}

// Draws a token under every kind of cut, and scores it.
std::vector<float> pickFrom(const std::vector<float>& logits) {
  const auto size = static_cast<int>(logits.size());
  Stream stream(0);
  const DeviceBuffer row(0, sizeof(float) * size);
  Readback readback(stream, size, 1);
  stream.upload(row.data(), logits.data(), row.size());
  readback.order(0, {.share = 0.6, .temperature = 1, .topP = 0.9F, .topK = 600, .logprobs = kMaxPickedLogprobs});
  readback.enqueue(row.as<float>(), size, 1);
  stream.synchronize();
  const Picked& picked = readback.picked(0);
  std::vector<float> result = {static_cast<float>(picked.token), picked.logprob};
  for (const auto [id, logprob] : picked.likeliest) result.insert(result.end(), {static_cast<float>(id), logprob});
  return result;
}

class CudaSchedule : public ::testing::Test {
 protected:
  CudaSchedule() {
    const auto linear = [&](int channels, int columns, DType type) {
      const Value x = b.norm(input(columns), random.norm(Norm::Kind::kLayer, columns));
      return b.linear(x, {random.matrix(channels, columns, type)});
    };
    add(linear(1700, 160, DType::kQ80), {.tokens = 1});
    add(linear(130, 160, DType::kQ41), {.tokens = 33});
    add(linear(40, 45, DType::kF16), {.tokens = 19, .chunk = 17});

    const Value key = input(136);
    add(b.attention(input(3 * 136), key, key, {136, 0.1F}), {.tokens = 66, .mates = 1});
    const Value narrow = input(8);
    add(b.attention(narrow, narrow, narrow, {8, 0.3F}), {.tokens = 130, .chunk = 128, .kv = KvType::kQ8});
    const Value wide = input(64);
    add([program = b.finish(b.attention(wide, wide, wide, {64, 0.1F}))] { return prefillTwoSequences(program); });

    const Value x = b.causalConv(input(20), {random.vector(20 * 4)}, Activation::kSilu);
    const Scan scan{1, random.vector(1, 0.1F, -0.2F), random.vector(1)};
    add(b.deltaRule(x, x, x, input(1), input(1), scan), {.tokens = 24, .chunk = 20});

    std::vector<ExpertWeights> experts(40);
    for (ExpertWeights& expert : experts) expert = {std::nullopt, random.matrix(4, 8), random.matrix(8, 4)};
    add(b.experts(input(8), input(40), experts, 3, true, Activation::kSilu), {.tokens = 14});

    add([logits = random.vector(4 * kPickThreads)] { return pickFrom(logits); });
  }

  Value input(int width) { return b.embedTokens(random.exactRows(kTokens, width)); }

  void add(Value logits, const Feeding& feeding) {
    add([feeding, program = b.finish(logits)] { return feed(*makeCudaBackend({.graphs = false}), program, feeding); });
  }

  void add(const Work& work) {
    Schedule schedule(Order::kAscending);
    workloads.push_back({work, work(), schedule.reached});
  }

  // Without a barrier, a kernel may just as well crash.
  void exitIfNeeded(const Barrier& barrier) const {
    for (const Workload& workload : workloads) {
      if (!workload.reached.contains(barrier)) continue;
      for (const Order order : {Order::kAscending, Order::kDescending}) {
        if (!workload.staysTheSame(order, barrier)) std::_Exit(1);
      }
    }
  }

  testing::RandomWeights random;
  Builder b{Precision::kStored};
  std::vector<Workload> workloads;
};

TEST_F(CudaSchedule, GivesTheSameBitsInAnyOrderOfBlocksWarpsAndLanes) {
  for (const Workload& workload : workloads) {
    EXPECT_TRUE(workload.staysTheSame(Order::kDescending)) << "workload " << &workload - workloads.data();
    EXPECT_TRUE(workload.staysTheSame(Order::kShuffled)) << "workload " << &workload - workloads.data();
  }
}

TEST_F(CudaSchedule, FailsWithoutAnyOneBarrier) {
  std::map<std::string_view, std::set<int>> lines;
  for (const Workload& workload : workloads) {
    for (const Barrier& barrier : workload.reached) lines[barrier.file].insert(barrier.line);
  }
  int inSource = 0;
  for (const auto& entry : std::filesystem::directory_iterator(REPRISE_KERNELS)) {
    std::ifstream source(entry.path());
    for (std::string line; std::getline(source, line);) inSource += line.ends_with("__syncthreads();") ? 1 : 0;
  }
  int tried = 0;
  for (const auto& [file, numbers] : lines) {
    for (const int line : numbers) {
      const Barrier barrier{file, line};
      EXPECT_DEATH(exitIfNeeded(barrier), "") << file << ":" << line << " was not missed";
      ++tried;
    }
  }
  EXPECT_EQ(tried, inSource) << "some barrier is reached by no workload";
  // With all barriers in place, such a child process lives.
  EXPECT_EXIT(std::_Exit(workloads.back().staysTheSame(Order::kDescending, Barrier{"", 0}) ? 0 : 1),
              ::testing::ExitedWithCode(0), "");
}

void runOneBlock(Kernel<int> kernel, int threads) {
  const int args = 0;
  runGrid({kernel.entry, {}, threads, &args, sizeof args});
}

// Every thread writes to the same place, and the last to run wins.
void race(std::array<uint32_t, 3>* winner) { *winner = {blockIdx.x, threadIdx.x / kWarp, threadIdx.x % kWarp}; }

TEST(CudaStandIn, ShowsARaceBetweenBlocksWarpsOrLanes) {
  using Place = std::array<uint32_t, 3>;
  const auto winnerIn = [](Order order) {
    const Schedule schedule(order);
    Place winner{};
    Place* args = &winner;
    runGrid({kernelOf<Place*, race>().entry, {5}, 4 * kWarp, static_cast<const void*>(&args), sizeof(Place*)});
    return winner;
  };
  EXPECT_EQ(winnerIn(Order::kAscending), (Place{4, 3, 31}));
  EXPECT_EQ(winnerIn(Order::kDescending), (Place{0, 0, 0}));
  std::set<Place> shuffled;
  for (int run = 0; run < 8; ++run) shuffled.insert(winnerIn(Order::kShuffled));
  EXPECT_GT(shuffled.size(), 4);
}

void waitInOneWarp(int /*args*/) {
  if (threadIdx.x < kWarp) __syncthreads();
}

void shuffleInHalfAWarp(int /*args*/) {
  if (threadIdx.x < kWarp / 2) __shfl_xor_sync(~0U, 1, 1);
}

void loadMisaligned(int /*args*/) { loadStreaming(&shared<uint4>().y); }

TEST(CudaStandIn, StopsAtWhatACardLeavesUndefinedOrRefuses) {
  EXPECT_DEATH(runOneBlock(kernelOf<int, waitInOneWarp>(), 64), "warps of a block wait in different places");
  EXPECT_DEATH(runOneBlock(kernelOf<int, shuffleInHalfAWarp>(), 32), "lanes of a warp wait in different places");
  EXPECT_DEATH(runOneBlock(kernelOf<int, loadMisaligned>(), 32), "misaligned");
  EXPECT_DEATH(runOneBlock(kernelOf<int, waitInOneWarp>(), 2048), "out of bounds");
}

}  // namespace
}  // namespace reprise::cuda::standin
