#include "device/device.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "backends/cpu/cpu_backend.h"
#include "base/error.h"
#include "base/log.h"
#include "base/utf8.h"
#include "device/gpu.h"
#include "device/parallel_backend.h"
#include "device/self_check.h"
#include "program/split.h"

namespace reprise {
namespace {

int ranksOf(const RuntimeConfig& config) {
  if (config.tensorParallel < 0 || config.tensorParallel > kMaxRanks) {
    fail(ErrorKind::kInvalidInput, "--tensor-parallel is {}, but must be from 1 to {}.", config.tensorParallel,
         kMaxRanks);
  }
  return std::max(config.tensorParallel, 1);
}

void requireGpus(int found, int ranks) {
  if (found >= ranks) return;
  fail(ErrorKind::kInvalidInput, "--tensor-parallel is {}, but CUDA shows {} GPU{}. Lower it, or use --device cpu.",
       ranks, found, found == 1 ? "" : "s");
}

bool gpusPassCheck(const RuntimeConfig& config) {
  try {
    const auto cpu = makeCpuBackend({.threads = 1});
    for (int device = 0; device < ranksOf(config); ++device) requireAgreement(*gpu::open(device, config.graphs), *cpu);
    return true;
  } catch (const Error& error) {
    logWarning("running on the CPU, since the GPU failed its check: {}", error.what());
    return false;
  }
}

}  // namespace

Device chooseDevice(const RuntimeConfig& config) {
  const int ranks = ranksOf(config);
  if (config.device == Device::kCpu) return Device::kCpu;
  int found = 0;
  try {
    found = gpu::count();
  } catch (const Error& error) {
    if (config.device == Device::kCuda) throw;
    // A driver that is there but broken is worth a word, and so are ranks that were meant for GPUs.
    logLine(error.kind() == ErrorKind::kUnsupported && ranks == 1 ? LogLevel::kDebug : LogLevel::kWarning,
            fmt::format("running on the CPU: {}", error.what()));
    return Device::kCpu;
  }
  requireGpus(found, ranks);
  return config.device == Device::kCuda || gpusPassCheck(config) ? Device::kCuda : Device::kCpu;
}

std::unique_ptr<Backend> makeBackend(const RuntimeConfig& config, bool cachesWeights) {
  const int ranks = ranksOf(config);
  const int threads = threadCount({.threads = config.threads});
  const bool onGpu = chooseDevice(config) == Device::kCuda;
  std::vector<std::unique_ptr<Backend>> backends;
  for (int rank = 0; rank < ranks; ++rank) {
    backends.push_back(
        onGpu ? gpu::open(rank, config.graphs)
              : makeCpuBackend({std::max(threads / ranks, 1), "", cachesWeights ? defaultWeightCache() : ""}));
  }
  if (ranks == 1) return std::move(backends.front());
  if (onGpu) return makeParallelBackend(std::move(backends), gpu::join);
  return makeParallelBackend(std::move(backends), [](int count, size_t /*floats*/) { return joinInMemory(count); });
}

void requireSplittable(const Program& program, std::string_view family, const RuntimeConfig& config) {
  if (ranksOf(config) == 1) return;
  const ProgramSplit split(program, ranksOf(config));
  if (split.obstacle().empty()) return;
  fail(ErrorKind::kUnsupported, "--tensor-parallel cannot split this {} model, which {}. Run it without that flag.",
       family, split.obstacle());
}

}  // namespace reprise
