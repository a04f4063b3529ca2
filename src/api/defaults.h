#pragma once

#include <cstdint>

#include "reprise/config.h"

// The numbers of a RuntimeConfig for which 0 stands for a fixed default.
namespace reprise {

inline uint64_t cacheDiskBytesOf(const RuntimeConfig& config) {
  return config.cacheDiskBytes > 0 ? config.cacheDiskBytes : uint64_t{4} << 30;
}

inline int imageMaxTokensOf(const RuntimeConfig& config) {
  return config.imageMaxTokens > 0 ? config.imageMaxTokens : 1024;
}

}  // namespace reprise
