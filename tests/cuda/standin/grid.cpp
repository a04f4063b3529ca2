#include "standin/grid.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "standin/device.h"
#include "standin/fiber.h"

namespace reprise::cuda {

uint3 threadIdx;
uint3 blockIdx;
uint3 gridDim;

namespace standin {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kMaxGridSide = 65535;  // of y and z
constexpr size_t kMaxArgsBytes = 4096;

// A thread waits at a barrier's line, at the negated number of a warp-wide instruction, or at its end.
constexpr int kEnd = 0;

// The one block that runs. Fiber i has turn i, and each 32 turns are one warp's.
struct Block {
  Launch launch;
  Schedule* schedule = nullptr;
  Fiber caller;
  std::vector<Fiber> fibers;
  std::array<uint32_t, kMaxThreads> threadOfTurn{};
  int turn = 0;
  int warpWaitsAt = kEnd;
  int blockWaitsAt = kEnd;
  // A lane makes its next offer before later lanes have read the last.
  std::array<Offers, 2> offers{};
  int openOffers = 0;
};

std::mutex mutex;
Block block;

void passTo(int turn) {
  Fiber& self = block.fibers[block.turn];
  block.turn = turn;
  threadIdx.x = block.threadOfTurn[turn];
  self.switchTo(block.fibers[turn]);
}

void waitAt(int place) {
  const int turn = block.turn;
  if (turn % kWarp == 0) block.warpWaitsAt = place;
  if (block.warpWaitsAt != place) stop("the lanes of a warp wait in different places");
  if (turn % kWarp < kWarp - 1) return passTo(turn + 1);
  if (place < kEnd) {
    block.openOffers ^= 1;
    return passTo(turn + 1 - kWarp);
  }
  if (turn < kWarp) block.blockWaitsAt = place;
  if (block.blockWaitsAt != place) stop("the warps of a block wait in different places");
  if (turn + 1 < block.launch.threads) return passTo(turn + 1);
  if (place != kEnd) return passTo(0);
  block.fibers[turn].switchTo(block.caller);
}

void runThreads() {
  for (;;) {
    reinterpret_cast<void (*)(const void*)>(const_cast<void*>(block.launch.entry))(block.launch.args);
    waitAt(kEnd);
  }
}

Order currentOrder() { return block.schedule == nullptr ? Order::kAscending : block.schedule->order; }

void arrange(std::span<uint32_t> items) {
  static std::minstd_rand random;
  std::iota(items.begin(), items.end(), 0);
  if (currentOrder() == Order::kDescending) std::reverse(items.begin(), items.end());
  if (currentOrder() == Order::kShuffled) std::shuffle(items.begin(), items.end(), random);
}

void arrangeThreads() {
  std::array<uint32_t, kMaxThreads / kWarp> warps{};
  arrange(std::span(warps).first(block.launch.threads / kWarp));
  for (int first = 0; first < block.launch.threads; first += kWarp) {
    const std::span lanes(&block.threadOfTurn[first], kWarp);
    arrange(lanes);
    for (uint32_t& lane : lanes) lane += warps[first / kWarp] * kWarp;
  }
}

void runBlock(uint64_t index) {
  blockIdx = {static_cast<uint32_t>(index % gridDim.x), static_cast<uint32_t>(index / gridDim.x % gridDim.y),
              static_cast<uint32_t>(index / gridDim.x / gridDim.y)};
  ++blockSerial;
  block.turn = 0;
  threadIdx = {block.threadOfTurn[0], 0, 0};
  block.caller.switchTo(block.fibers[0]);
}

}  // namespace

uint64_t blockSerial = 0;

void stop(const char* reason) {
  std::fprintf(stderr, "CUDA stand-in: %s, in thread %u of block (%u, %u, %u).\n", reason, threadIdx.x, blockIdx.x,
               blockIdx.y, blockIdx.z);
  std::abort();
}

void syncBlock(const char* file, int line) {
  if (Schedule* schedule = block.schedule) {
    if (schedule->removed == Barrier{file, line}) return;
    if (block.turn == 0) schedule->reached.insert({file, line});
  }
  waitAt(line);
}

uint32_t* ownOffer() { return block.offers[block.openOffers].words[threadIdx.x % kWarp]; }

const Offers& exchange(int instruction) {
  const Offers& offers = block.offers[block.openOffers];
  waitAt(-instruction);
  return offers;
}

// The PTX manual's layouts, with group = lane / 4 and member = lane % 4:
//   register r of A has row group + 8 * (r % 2), and four columns from 4 * member + 16 * (r / 2);
//   register r of B has column group, and four rows from 4 * member + 16 * r;
//   sum i has row group + 8 * (i / 2), and column 2 * member + i % 2.
void mma(int depth, const uint32_t* a, const uint32_t* b, int start, int (&sums)[4]) {
  constexpr int kFirstOfB = 4;
  std::copy_n(a, depth / 8, ownOffer());
  std::copy_n(b, depth / 16, ownOffer() + kFirstOfB);
  const Offers& offers = exchange(depth == 16 ? kMma16 : kMma32);
  const int lane = static_cast<int>(threadIdx.x % kWarp);
  for (int i = 0; i < 4; ++i) {
    const int row = lane / 4 + 8 * (i / 2);
    const int column = 2 * (lane % 4) + i % 2;
    int sum = start;
    for (int k = 0; k < depth; k += 4) {
      const int member = k % 16 / 4;
      sum += dot4(offers.words[row % 8 * 4 + member][row / 8 + k / 16 * 2],
                  offers.words[column * 4 + member][kFirstOfB + k / 16]);
    }
    sums[i] = sum;
  }
}

void runGrid(const Launch& launch) {
  const std::lock_guard lock(mutex);
  const auto [x, y, z] = launch.grid;
  if (std::min({x, y, z, launch.threads}) < 1 || std::max(y, z) > kMaxGridSide || launch.threads > kMaxThreads ||
      launch.threads % kWarp != 0 || launch.argsBytes > kMaxArgsBytes) {
    stop("a launch is out of bounds");
  }
  block.launch = launch;
  block.fibers.reserve(kMaxThreads);
  while (std::ssize(block.fibers) < launch.threads) block.fibers.emplace_back(runThreads);
  gridDim = {static_cast<uint32_t>(x), static_cast<uint32_t>(y), static_cast<uint32_t>(z)};
  const uint64_t blocks = uint64_t{gridDim.x} * gridDim.y * gridDim.z;
  // A prime above any count of blocks, so that its multiples visit each once.
  constexpr uint64_t kShuffler = 2147483647;
  for (uint64_t i = 0; i < blocks; ++i) {
    const Order order = currentOrder();
    if (i == 0 || order == Order::kShuffled) arrangeThreads();
    runBlock(order == Order::kAscending ? i : order == Order::kDescending ? blocks - 1 - i : i * kShuffler % blocks);
  }
}

Schedule::Schedule(Order inOrder, std::optional<Barrier> without) : order(inOrder), removed(without) {
  const std::lock_guard lock(mutex);
  block.schedule = this;
}

Schedule::~Schedule() {
  const std::lock_guard lock(mutex);
  block.schedule = nullptr;
}

}  // namespace standin
}  // namespace reprise::cuda
