#pragma once

#include "formats/matrix.h"

// PyTorch's kernels of convolutions, as Builder::convolve takes them. Nothing is read before a back end packs them.
namespace reprise {

// From [out][in][tap] to [out][tap][in].
Matrix withTapsOutermost(const Matrix& kernel, int taps);

}  // namespace reprise
