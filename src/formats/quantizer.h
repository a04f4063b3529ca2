#pragma once

#include "formats/codec.h"

namespace reprise {

// Chooses the scales and codes of one block of Q8_0, Q4_0 or Q6_K. NaN counts as zero, and values past the type's
// range saturate. The result is the same on every machine.
template <DType kType>
void quantizeBlock(const float* values, IntegerBlock& block);

}  // namespace reprise
