#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "program/backend.h"
#include "program/builder.h"
#include "support/random_weights.h"

namespace reprise::testing {

// The rows that every test's embedding table has.
inline constexpr int kTokens = 61;
// The tolerance where only the order of fp32 sums differs.
inline constexpr double kExact = 2e-5;

// How a sequence is fed through a back end. None of it but `kv` may change a bit.
struct Feeding {
  int tokens = 21;
  int chunk = 1000;
  int pageSize = 16;
  int threads = 2;
  int mates = 0;  // other sequences in each step
  KvType kv = KvType::kF32;
  // If above 0, the sequence stops after the chunk that holds this length, and goes on from that length in a new
  // Executable, with the bytes of its pages and of a snapshot.
  int moveAt = 0;
  AdapterId adapter = kNoAdapter;  // the mates take none and the Program's in turn
};

// The logits of every position, one after another.
std::vector<float> feed(const Backend& backend, const Program& program, const Feeding& feeding);

// The largest difference is at most `tolerance` times the root mean square of what is expected, in rows of `width`.
void expectNear(const std::vector<float>& actual, const std::vector<float>& expected, double tolerance, int width);

// Each test program defines SetUp and `backend`, and instantiates the suite for its back ends.
class OpSuite : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  static std::unique_ptr<Backend> backend(int threads);
  std::vector<float> runCpu(const Program& program, const Feeding& feeding) const;
  void expectNearReference(const Program& program, double tolerance, const Feeding& feeding = {}) const;

  Value input(int width) { return b.embedTokens(random.exactRows(kTokens, width)); }
  LinearWeights weights(int rows, int cols, DType type = DType::kF32) {
    return {random.matrix(rows, cols, type), random.vector(rows)};
  }
  std::vector<ExpertWeights> experts(int count, int width, int hidden, DType type);

  RandomWeights random;
  Builder b{Precision::kStored};
};

}  // namespace reprise::testing
