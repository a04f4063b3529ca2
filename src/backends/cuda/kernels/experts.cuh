#pragma once

#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/experts.h"

namespace reprise::cuda {
namespace {

// Orders experts by their scores, and the lower index first among equals. NaN has a place too.
REPRISE_DEVICE long long standingOf(float score, int expert) {
  const int bits = __float_as_int(score);
  return (bits < 0 ? bits ^ 0x7FFFFFFF : bits) * static_cast<long long>(kMaxExperts) + (kMaxExperts - 1 - expert);
}

__global__ void __launch_bounds__(kWarp) chooseExperts(const __grid_constant__ ChooseArgs args) {
  const int row = blockId().x;
  if (row >= *args.rows) return;
  const float* logits = args.logits[row];
  float largest = -INFINITY;
  for (int i = laneId(); i < args.experts; i += kWarp) largest = max(largest, logits[i]);
  largest = maxOfLanes<kWarp>(largest);
  float all = 0;
  for (int i = laneId(); i < args.experts; i += kWarp) all += expf(logits[i] - largest);
  all = sumOfLanes<kWarp>(all);
  const auto shareOf = [&](int i) { return args.sigmoid ? sigmoid(logits[i]) : expf(logits[i] - largest) / all; };

  // Each lane reads only the standings that it wrote.
  struct Standings {
    long long of[kMaxExperts];
  };
  long long* standings = shared<Standings>().of;
  for (int i = laneId(); i < args.experts; i += kWarp) {
    standings[i] = standingOf(shareOf(i) + (args.selectionBias == nullptr ? 0 : args.selectionBias[i]), i);
  }
  int* chosen = args.choiceExperts + row * args.chosen;
  float total = 1e-20F;  // every sigmoid may be 0
  for (int rank = 0; rank < args.chosen; ++rank) {
    long long best = INT64_MIN;
    for (int i = laneId(); i < args.experts; i += kWarp) best = max(best, standings[i]);
    const int expert = kMaxExperts - 1 - static_cast<int>(maxOfLanes<kWarp>(best) & (kMaxExperts - 1));
    if (expert % kWarp == laneId()) standings[expert] = INT64_MIN;
    if (rank % kWarp == laneId()) chosen[rank] = expert;
    total += shareOf(expert);
  }
  for (int rank = laneId(); rank < args.chosen; rank += kWarp) {
    const float share = shareOf(chosen[rank]) / (args.renormalize ? total : 1);
    args.choiceWeights[row * args.chosen + rank] = args.scales == nullptr ? share : share * args.scales[chosen[rank]];
  }
}

struct SlotCounters {
  int ofExpert[kMaxExperts];  // its count, and then its next slot
  int slots;
  int runs;
};

// The order of the slots is left to chance, since no row's bits depend on its neighbours.
__global__ void __launch_bounds__(kRowThreads) assignSlots(const __grid_constant__ AssignArgs args) {
  auto& counters = shared<SlotCounters>();
  const int choices = *args.rows * args.chosen;
  for (int expert = threadId(); expert < args.experts; expert += kRowThreads) counters.ofExpert[expert] = 0;
  if (threadId() == 0) {
    counters.slots = 0;
    counters.runs = 0;
    *args.slotCount = choices;
  }
  __syncthreads();
  for (int choice = threadId(); choice < choices; choice += kRowThreads) {
    atomicAdd(&counters.ofExpert[args.choiceExperts[choice]], 1);
  }
  __syncthreads();
  for (int expert = threadId(); expert < args.experts; expert += kRowThreads) {
    const int count = counters.ofExpert[expert];
    if (count == 0) continue;
    const int first = atomicAdd(&counters.slots, count);
    RowRun* run = args.runs + atomicAdd(&counters.runs, (count + args.runLength - 1) / args.runLength);
    for (int i = 0; i < count; i += args.runLength) *run++ = {first + i, min(args.runLength, count - i), expert};
    counters.ofExpert[expert] = first;
  }
  __syncthreads();
  for (int run = counters.runs + threadId(); run < args.maxRuns; run += kRowThreads) args.runs[run] = {};
  for (int choice = threadId(); choice < choices; choice += kRowThreads) {
    const int slot = atomicAdd(&counters.ofExpert[args.choiceExperts[choice]], 1);
    args.choiceSlots[choice] = slot;
    args.slotRows[slot] = choice / args.chosen;
  }
}

}  // namespace
}  // namespace reprise::cuda
