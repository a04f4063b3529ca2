#pragma once

#include "backends/cpu/cpu_backend.h"

namespace reprise {

// The most that these threads and this instruction set can do on this machine. A multiply-add counts as two operations.
struct Ceilings {
  double bytesPerSecond = 0;
  double int8OpsPerSecond = 0;
  double fp32OpsPerSecond = 0;
};

// Takes about two seconds, and up to 1 GiB of memory meanwhile.
Ceilings measureCeilings(const CpuOptions& options);

}  // namespace reprise
