// The traits of AVX2 with FMA and F16C. portable.cpp says what each is for.
#define REPRISE_ISA avx2
#include "backends/cpu/isa/avx_vectors.h"

namespace reprise::cpu::avx2 {

template <int Bits>
struct Dot {
  static constexpr int kBias = 0;
  // maddubs would saturate on weights moved up by 128, so it takes the inputs' magnitudes. Their signs go over to the
  // weights by a flip of bits, since a true negation would compete with the products for their ports.
  static constexpr bool kFlipsWeights = Bits == 8;
  // The products of a run of narrow weights fit 16-bit sums, which saves widening each one.
  static constexpr bool kShortSums = Bits <= 6;
  // At 6 bits, a whole group fits only once its offset is off. So its sums start from that, and may wrap on the way.
  static constexpr bool kShortStart = Bits == 6;
  static constexpr int kRunQuads = kShortStart ? 4 : kShortSums ? 128 >> Bits : 8;

  static __m256i widen(__m256i pairs) { return _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)); }
  static Ints start(Ints initial) { return kShortSums && !kShortStart ? Ints{} : initial; }
  static Ints add(Ints sums, Ints weights, Ints inputs) {
    const __m256i negative = _mm256_cmpgt_epi8(__m256i{}, raw(inputs));
    const __m256i pairs = kFlipsWeights ? _mm256_maddubs_epi16(_mm256_abs_epi8(raw(inputs)), raw(weights) ^ negative)
                                        : _mm256_maddubs_epi16(raw(weights), raw(inputs));
    __m256i result = kShortSums ? _mm256_add_epi16(raw(sums), pairs) : _mm256_add_epi32(raw(sums), widen(pairs));
    asm("" : "+x"(result));  // or the compiler regroups the sums, and runs out of registers
    return ints(result);
  }
  static Ints end(Ints sums, Ints initial) {
    return kShortSums ? ints(widen(raw(sums))) + (kShortStart ? Ints{} : initial) : sums;
  }
};

}  // namespace reprise::cpu::avx2

#include "backends/cpu/kernels/table.h"

namespace reprise::cpu {
extern constinit const Kernels kAvx2Kernels = avx2::kernelTable();
}
