#include "backends/cpu/ceilings.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/kernels.h"
#include "base/buffer.h"
#include "base/stopwatch.h"
#include "base/system.h"
#include "base/thread_pool.h"

namespace reprise {
namespace {

constexpr int kRuns = 7;
constexpr int64_t kIterations = 10'000'000;
// Far more than any cache holds.
constexpr uint64_t kReadBytes = uint64_t{1} << 30;

// `work(thread)` returns how much it did, which is the same on every thread.
template <class Work>
double bestRate(ThreadPool& pool, Work work) {
  double best = 0;
  for (int run = 0; run < kRuns; ++run) {
    double each = 0;
    const Stopwatch watch;
    pool.run([&](int thread) {
      const double done = work(thread);
      if (thread == 0) each = done;
    });
    best = std::max(best, each * pool.size() / watch.seconds());
  }
  return best;
}

double bandwidth(ThreadPool& pool, const cpu::Kernels& kernels) {
  const size_t share = std::min(kReadBytes, availableMemory() / 2) / pool.size() / 4096 * 4096;
  const Buffer buffer(share * pool.size(), Buffer::Pages::kHuge);
  pool.run([&](int thread) { std::memset(buffer.data() + thread * share, 1, share); });
  double best = 0;
  // Processors differ in how many streams keep the most loads in flight.
  for (const int streams : {1, 2, 4, 8}) {
    const auto read = [&](int thread) {
      kernels.readAll(buffer.data() + thread * share, share, streams);
      return static_cast<double>(share);
    };
    best = std::max(best, bestRate(pool, read));
  }
  return best;
}

}  // namespace

Ceilings measureCeilings(const CpuOptions& options) {
  const cpu::Kernels& kernels = *cpu::chooseInstructionSet(options.isa).kernels;
  ThreadPool pool(threadCount(options));
  return {.bytesPerSecond = bandwidth(pool, kernels),
          .int8OpsPerSecond = bestRate(pool, [&](int /*thread*/) { return kernels.spinInt8(kIterations); }),
          .fp32OpsPerSecond = bestRate(pool, [&](int /*thread*/) { return kernels.spinFp32(kIterations); })};
}

}  // namespace reprise
