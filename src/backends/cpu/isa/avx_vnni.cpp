// The traits of AVX2 with AVX-VNNI. portable.cpp says what each is for.
#define REPRISE_ISA avx_vnni
#include "backends/cpu/isa/avx_vectors.h"

namespace reprise::cpu::avx_vnni {

inline Ints addByteProducts(Ints sums, Ints weights, Ints inputs) {
  return ints(_mm256_dpbusd_avx_epi32(raw(sums), raw(weights), raw(inputs)));
}

}  // namespace reprise::cpu::avx_vnni

#include "backends/cpu/isa/vnni_dot.h"
#include "backends/cpu/kernels/table.h"

namespace reprise::cpu {
extern constinit const Kernels kAvxVnniKernels = avx_vnni::kernelTable();
}
