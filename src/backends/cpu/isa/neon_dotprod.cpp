// The traits of NEON with the dot product extension. portable.cpp says what each is for.
#define REPRISE_ISA neon_dotprod
#include "backends/cpu/isa/neon_vectors.h"

namespace reprise::cpu::neon_dotprod {

template <int Bits>
using Dot = SignedDot;

}  // namespace reprise::cpu::neon_dotprod

#include "backends/cpu/kernels/table.h"

namespace reprise::cpu {
extern constinit const Kernels kNeonDotprodKernels = neon_dotprod::kernelTable();
}
