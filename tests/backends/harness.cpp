#include "backends/harness.h"

#include <numeric>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/kernels.h"
#include "backends/reference/reference_backend.h"

namespace reprise::testing {
namespace {

std::vector<std::string> instructionSetNames() {
  std::vector<std::string> names;
  for (const cpu::InstructionSet& set : cpu::instructionSets()) names.emplace_back(set.name);
  return names;
}

std::vector<int32_t> tokensOf(int sequence, int count) {
  std::mt19937 random(sequence);
  std::vector<int32_t> tokens(count);
  for (int32_t& token : tokens) token = static_cast<int32_t>(random() % kTokens);
  return tokens;
}

}  // namespace

std::vector<float> feed(const Backend& backend, const Program& program, const Feeding& feeding) {
  const int sequences = feeding.mates + 1;
  const int pagesEach = ceilDiv(feeding.tokens, feeding.pageSize);
  const int chunk = std::min(feeding.chunk, feeding.tokens);
  const StepLimits limits{chunk + feeding.mates, chunk + feeding.mates, sequences, feeding.tokens,
                          feeding.pageSize,      pagesEach * sequences, feeding.kv};
  std::vector<PageId> pages;
  for (int page = 0; page < limits.pages; ++page) pages.push_back(static_cast<PageId>(page));
  std::shuffle(pages.begin(), pages.end(), std::mt19937(chunk));
  const auto pagesOf = [&](int sequence) { return std::span(pages).subspan(sequence * pagesEach, pagesEach); };

  const auto executable = backend.bind(program, limits);
  const std::vector<int32_t> tokens = tokensOf(0, feeding.tokens);
  const std::vector<int32_t> others = tokensOf(1, feeding.tokens + sequences);
  StepInputs inputs(limits);
  std::vector<float> all;
  for (int position = 0, step = 0; position < feeding.tokens; position += chunk, ++step) {
    const int count = std::min(chunk, feeding.tokens - position);
    inputs.clear();
    // The mates come first, so that they shift our rows within their tiles.
    for (int mate = 1; mate < sequences; ++mate) inputs.add({&others[step + mate], 1}, step, pagesOf(mate), 1);
    inputs.add(std::span(tokens).subspan(position, count), position, pagesOf(0), count);
    const Logits logits = executable->step(inputs);
    for (int row = feeding.mates; row < inputs.rows(); ++row)
      all.insert(all.end(), logits[row].begin(), logits[row].end());
  }
  return all;
}

void OpSuite::SetUp() {
  for (const cpu::InstructionSet& set : cpu::instructionSets()) {
    if (set.name == GetParam() && set.kernels == nullptr) GTEST_SKIP() << "this processor has no " << set.label;
  }
}

std::vector<float> OpSuite::runCpu(const Program& program, const Feeding& feeding) const {
  return feed(*makeCpuBackend({.threads = feeding.threads, .isa = GetParam()}), program, feeding);
}

void OpSuite::expectNearReference(const Program& program, double tolerance, const Feeding& feeding) const {
  const std::vector<float> expected = feed(*makeReferenceBackend(), program, feeding);
  const std::vector<float> actual = runCpu(program, feeding);
  ASSERT_EQ(actual.size(), expected.size());
  const double squares = std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0);
  const double bound = tolerance * std::sqrt(squares / static_cast<double>(expected.size()));
  ASSERT_GT(bound, 0);
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::abs(actual[i] - expected[i]) <= bound) continue;
    FAIL() << "position " << i / program.vocabularySize() << ", channel " << i % program.vocabularySize() << ": "
           << actual[i] << " is not within " << bound << " of " << expected[i];
  }
}

std::vector<ExpertWeights> OpSuite::experts(int count, int width, int hidden, DType type) {
  std::vector<ExpertWeights> all(count);
  for (ExpertWeights& expert : all) {
    expert = {random.matrix(hidden, width, type), random.matrix(hidden, width, type),
              random.matrix(width, hidden, type)};
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(Cpu, OpSuite, ::testing::ValuesIn(instructionSetNames()),
                         [](const auto& info) { return info.param; });

}  // namespace reprise::testing
