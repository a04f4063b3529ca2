#include "backends/cpu/kernels.h"

#include <fmt/format.h>

#include <string>
#include <vector>

#include "base/error.h"
#include "base/system.h"

namespace reprise::cpu {

extern const Kernels kAvx512VnniKernels;
extern const Kernels kAvxVnniKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kNeonI8mmKernels;
extern const Kernels kNeonDotprodKernels;
extern const Kernels kPortableKernels;

std::span<const InstructionSet> instructionSets() {
  static const auto kSets = [] {
    [[maybe_unused]] const CpuFeatures features = cpuFeatures();
    std::array<InstructionSet, 6> sets = {{{"avx512vnni", "AVX-512 VNNI", nullptr},
                                           {"avxvnni", "AVX-VNNI", nullptr},
                                           {"avx2", "AVX2", nullptr},
                                           {"i8mm", "NEON i8mm", nullptr},
                                           {"dotprod", "NEON dotprod", nullptr},
                                           {"portable", "portable kernels", &kPortableKernels}}};
#if defined(__x86_64__)
#ifndef REPRISE_WITHOUT_VNNI
    if (features.avx512Vnni) sets[0].kernels = &kAvx512VnniKernels;
    if (features.avxVnni) sets[1].kernels = &kAvxVnniKernels;
#endif
    if (features.avx2) sets[2].kernels = &kAvx2Kernels;
#elif defined(__aarch64__)
    if (features.neonI8mm) sets[3].kernels = &kNeonI8mmKernels;
    if (features.neonDotprod) sets[4].kernels = &kNeonDotprodKernels;
#endif
    return sets;
  }();
  return kSets;
}

const InstructionSet& chooseInstructionSet(std::string_view name) {
  const std::string wanted = name.empty() ? environment("REPRISE_ISA") : std::string(name);
  std::vector<std::string_view> usable;
  for (const InstructionSet& set : instructionSets()) {
    if (set.kernels == nullptr) continue;
    if (wanted.empty() || wanted == set.name) return set;
    usable.push_back(set.name);
  }
  fail(ErrorKind::kUnsupported, "this processor has no instruction set '{}'. Unset REPRISE_ISA, or use one of: {}.",
       wanted, fmt::join(usable, ", "));
}

}  // namespace reprise::cpu
