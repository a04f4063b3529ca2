// The kernels that only stream through memory.
#include "backends/cuda/kernels/device.cuh"
#include "backends/cuda/kernels/read_through.h"
#include "backends/cuda/kernels/sum_ranks.h"

namespace reprise::cuda {
namespace {

__global__ void __launch_bounds__(kSumRanksThreads) sumRanks(SumRanksArgs args) {
  const size_t first = (static_cast<size_t>(blockId().x) * kSumRanksThreads + threadId()) * kSumRanksVector;
  if (first >= args.floats) return;
  const auto termOf = [&](int rank) {
    return *reinterpret_cast<const float4*>(args.terms + rank * args.floats + first);
  };
  float4 sum = termOf(0);
  for (int rank = 1; rank < args.ranks; ++rank) sum = addScaled(sum, 1, termOf(rank));
  *reinterpret_cast<float4*>(args.out + first) = sum;
}

__global__ void __launch_bounds__(kReadThroughThreads) readThrough(ReadThroughArgs args) {
  constexpr int kWords = kReadThroughBlockBytes / sizeof(uint4);
  const uint4* words = static_cast<const uint4*>(args.bytes) + static_cast<size_t>(blockId().x) * kWords + threadId();
  uint32_t mixed = 0;
#pragma unroll
  for (int word = 0; word < kWords; word += kReadThroughThreads) {
    const uint4 read = loadStreaming(words + word);
    mixed ^= read.x ^ read.y ^ read.z ^ read.w;
  }
  // As good as never, but the compiler must keep the loads.
  if (mixed == 0x9E3779B9) *args.sink = mixed;
}

}  // namespace

Kernel<SumRanksArgs> sumRanksKernel() { return kernelOf<SumRanksArgs, sumRanks>(); }
Kernel<ReadThroughArgs> readThroughKernel() { return kernelOf<ReadThroughArgs, readThrough>(); }

}  // namespace reprise::cuda
