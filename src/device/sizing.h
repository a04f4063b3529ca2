#pragma once

#include <cstdint>

#include "program/backend.h"
#include "program/precision.h"
#include "reprise/config.h"

// How large a model is on a device, and how much room it is given there.
namespace reprise {

// kAuto counts as it does for safetensors.
Precision precisionOf(WeightPrecision weights);

// With all its pages and slots, and the rows of its inputs.
uint64_t bytesOf(const Program& program, const Backend& backend, const StepLimits& limits);

// A fifth of what is free stays with the machine.
constexpr uint64_t usableOnHost(uint64_t available) { return available / 5 * 4; }

// A tenth is left to the driver, the graphs and the rounding of allocations.
constexpr uint64_t usableOnGpu(uint64_t available) { return available / 10 * 9; }

}  // namespace reprise
