// The traits of NEON with the int8 matrix extension. portable.cpp says what each is for.
#define REPRISE_ISA neon_i8mm
#include "backends/cpu/isa/neon_vectors.h"

namespace reprise::cpu::neon_i8mm {

// One instruction multiplies two rows by two channels, over eight columns.
class MatrixSums {
 public:
  void add(Ints firstQuad, Ints secondQuad, const int8_t* upperRow, const int8_t* lowerRow) {
    const int8x16_t inputs = vcombine_s8(vld1_s8(upperRow), vld1_s8(lowerRow));
    left_ = vmmlaq_s32(left_, inputs, vreinterpretq_s8_s32(vzip1q_s32(firstQuad, secondQuad)));
    right_ = vmmlaq_s32(right_, inputs, vreinterpretq_s8_s32(vzip2q_s32(firstQuad, secondQuad)));
  }
  Ints of(int row) const {
    const int64x2_t left = vreinterpretq_s64_s32(left_);
    const int64x2_t right = vreinterpretq_s64_s32(right_);
    return vreinterpretq_s32_s64(row == 0 ? vzip1q_s64(left, right) : vzip2q_s64(left, right));
  }

 private:
  Ints left_{};  // channels 0 and 1 of the upper row, and then of the lower
  Ints right_{};
};

template <int Bits>
struct Dot : SignedDot {
  using RowPair = MatrixSums;
};

}  // namespace reprise::cpu::neon_i8mm

#include "backends/cpu/kernels/table.h"

namespace reprise::cpu {
extern constinit const Kernels kNeonI8mmKernels = neon_i8mm::kernelTable();
}
