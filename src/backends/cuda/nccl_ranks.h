#pragma once

#include <cstddef>

#include "program/ranks.h"

namespace reprise::cuda {

// A rank on each of the first `count` devices, for sums of up to `floats`. Throws where NCCL is not installed.
Ranks joinOverNccl(int count, size_t floats);

}  // namespace reprise::cuda
