#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "program/backend.h"

namespace reprise {

struct CpuOptions {
  int threads = 0;  // 0 for all usable cores
  std::string isa;  // empty for REPRISE_ISA, else the best that the processor has
  // Where repacked weights are kept, so that the next start is one mmap. Empty keeps none.
  std::filesystem::path weightCache;
  std::optional<bool> unevenCores;  // whether to share out work for big and little cores; empty asks the system
};

// What `options.threads` comes to on this machine.
int threadCount(const CpuOptions& options);

// reprise/weights under the user's cache folder, or empty where REPRISE_WEIGHT_CACHE is "off".
std::filesystem::path defaultWeightCache();

std::unique_ptr<Backend> makeCpuBackend(const CpuOptions& options);

}  // namespace reprise
