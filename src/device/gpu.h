#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "program/backend.h"
#include "program/cost.h"
#include "program/ranks.h"

// What the layers above need of CUDA. In a build without it, each of these throws.
namespace reprise::gpu {

// At least 1. Throws kUnsupported where there is no driver or no card.
int count();

// Throws for a card that is too old.
std::unique_ptr<Backend> open(int device, bool graphs);

// Ranks on the first `count` devices, for sums of up to `floats`.
Ranks join(int count, size_t floats);

// The bytes a second at which a device reads its memory. It takes up to 1 GiB of it meanwhile.
double measureBandwidth(int device);

// The time that cuBLAS takes on the first device for these products, in fp16. Throws where it is not installed.
double measureCublas(std::span<const MatrixProduct> products);

}  // namespace reprise::gpu
