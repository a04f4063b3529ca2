#pragma once

#include "formats/matrix.h"

// PyTorch's kernels of convolutions, as Builder::convolve takes them. Nothing is read before a back end packs them.
namespace reprise {

// From [out][in][tap] to [out][tap][in].
Matrix withTapsOutermost(const Matrix& kernel, int taps);

// Weight normalisation: each row of `directions`, brought to its length. The result is fp32.
Matrix withRowLengths(const Matrix& directions, const Matrix& lengths);

// A transposed convolution is a plain one that gives `stride` frames at once, from the input frames `first` to `last`,
// counted from its own.
struct Upsampling {
  int taps = 0;  // of the stored kernel
  int stride = 0;
  int padding = 0;  // frames cut from the start

  int first() const { return -((taps - 1 - padding) / stride); }
  int last() const { return (stride - 1 + padding) / stride; }
};

// From [in][out][tap] to [frame][out][input frame][in]. Given `lengths`, the stored rows are brought to them first.
Matrix asPlainKernel(const Matrix& kernel, Upsampling shape, const Matrix* lengths = nullptr);

}  // namespace reprise
