// Runs the op suite on each instruction set, and says so where this machine lacks one.
#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/kernels.h"
#include "backends/harness.h"

namespace reprise::testing {
namespace {

std::vector<std::string> instructionSetNames() {
  std::vector<std::string> names;
  for (const cpu::InstructionSet& set : cpu::instructionSets()) names.emplace_back(set.name);
  return names;
}

}  // namespace

void OpSuite::SetUp() {
  for (const cpu::InstructionSet& set : cpu::instructionSets()) {
    if (set.name == GetParam() && set.kernels == nullptr) GTEST_SKIP() << "this processor has no " << set.label;
  }
}

std::unique_ptr<Backend> OpSuite::backend(int threads) {
  // So both ways of sharing out work must give the same bits.
  return makeCpuBackend({.threads = threads, .isa = GetParam(), .unevenCores = threads % 2 == 1});
}

INSTANTIATE_TEST_SUITE_P(Cpu, OpSuite, ::testing::ValuesIn(instructionSetNames()),
                         [](const auto& info) { return info.param; });

}  // namespace reprise::testing
