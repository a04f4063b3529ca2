// The traits of AVX2 with AVX-VNNI. portable.cpp says what each is for.
#define REPRISE_ISA avx_vnni
#include "backends/cpu/isa/avx_vectors.h"

namespace reprise::cpu::avx_vnni {

// VNNI multiplies unsigned by signed bytes, so signed weights are moved up by 128.
template <int Bits>
struct Dot {
  static constexpr int kBias = Bits == 8 ? 128 : 0;
  static constexpr bool kFlipsWeights = false;
  static constexpr int kRunQuads = 8;
  static Ints start(Ints initial) { return initial; }
  static Ints add(Ints sums, Ints weights, Ints inputs) {
    if constexpr (Bits == 8) weights ^= static_cast<int32_t>(0x80808080);
    return ints(_mm256_dpbusd_avx_epi32(raw(sums), raw(weights), raw(inputs)));
  }
  static Ints end(Ints sums, Ints /*initial*/) { return sums; }
};

}  // namespace reprise::cpu::avx_vnni

#include "backends/cpu/kernels/table.h"

namespace reprise::cpu {
extern constinit const Kernels kAvxVnniKernels = avx_vnni::kernelTable();
}
