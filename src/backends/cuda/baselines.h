#pragma once

#include <span>

#include "program/cost.h"

// What the benchmark holds the back end's speed against.
namespace reprise::cuda {

// The bytes a second at which the device reads its memory, or moves it if that is faster.
double measureBandwidth(int device);

// The seconds that cuBLAS takes for these products, in fp16 with fp32 sums.
double measureCublas(int device, std::span<const MatrixProduct> products);

}  // namespace reprise::cuda
