#include "backends/cpu/kernels.h"

#include <string>

#include "base/error.h"
#include "base/system.h"

namespace reprise::cpu {

extern const Kernels kAvx512VnniKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kNeonDotprodKernels;
extern const Kernels kPortableKernels;

std::span<const InstructionSet> instructionSets() {
  static const auto kSets = [] {
    [[maybe_unused]] const CpuFeatures features = cpuFeatures();
    std::array<InstructionSet, 4> sets = {{{"avx512vnni", "AVX-512 VNNI", nullptr},
                                           {"avx2", "AVX2", nullptr},
                                           {"dotprod", "NEON dotprod", nullptr},
                                           {"portable", "portable kernels", &kPortableKernels}}};
#if defined(__x86_64__)
    if (features.avx512Vnni) sets[0].kernels = &kAvx512VnniKernels;
    if (features.avx2) sets[1].kernels = &kAvx2Kernels;
#elif defined(__aarch64__)
    if (features.neonDotprod) sets[2].kernels = &kNeonDotprodKernels;
#endif
    return sets;
  }();
  return kSets;
}

const InstructionSet& chooseInstructionSet(std::string_view name) {
  const std::string wanted = name.empty() ? environment("REPRISE_ISA") : std::string(name);
  std::string usable;
  for (const InstructionSet& set : instructionSets()) {
    if (set.kernels == nullptr) continue;
    if (wanted.empty() || wanted == set.name) return set;
    usable += fmt::format("{}{}", usable.empty() ? "" : ", ", set.name);
  }
  fail(ErrorKind::kUnsupported, "this processor has no instruction set '{}'. Unset REPRISE_ISA, or use one of: {}.",
       wanted, usable);
}

}  // namespace reprise::cpu
