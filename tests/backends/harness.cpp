#include "backends/harness.h"

#include <array>
#include <numeric>

#include "backends/reference/reference_backend.h"
#include "base/numbers.h"

namespace reprise::testing {
namespace {

std::vector<int32_t> randomTokens(int count) {
  std::mt19937 random(0);
  std::vector<int32_t> tokens(count);
  for (int32_t& token : tokens) token = static_cast<int32_t>(random() % kTokens);
  return tokens;
}

StepLimits limitsFor(const Program& program, const Feeding& feeding) {
  const int sequences = feeding.mates + 1;
  const int rows = std::min(feeding.chunk, feeding.tokens) + feeding.mates;
  const std::vector<int> pages(program.pageGroups.size(), ceilDiv(feeding.tokens, feeding.pageSize) * sequences);
  return {rows, rows, sequences, feeding.tokens, feeding.pageSize, pages, feeding.kv, sequences + 1};
}

// Sequence 0 and its mates, on state that starts out full of NaNs.
class Feeder {
 public:
  Feeder(const Backend& backend, const Program& program, const Feeding& feeding)
      : program_(program),
        limits_(limitsFor(program, feeding)),
        blockBytes_(backend.measure(program, limits_).perBlock),
        executable_(backend.bind(program, limits_)),
        inputs_(program, limits_),
        pagesEach_(ceilDiv(feeding.tokens, feeding.pageSize)),
        adapter_(feeding.adapter) {
    for (int page = 0; page < pagesEach_ * limits_.maxSequences; ++page) pages_.push_back(static_cast<PageId>(page));
    std::shuffle(pages_.begin(), pages_.end(), std::mt19937(feeding.chunk));
    forEachBlock([&](int pool, int block, std::span<std::byte> bytes) {
      std::ranges::fill(bytes, std::byte{0xFF});
      executable_->writeState(pool, block, bytes);
    });
  }

  // Runs `tokens` after one token of each mate, which shifts our rows within their tiles.
  void step(std::span<const int32_t> tokens, int position, int snapshotAt, std::vector<float>& logits) {
    inputs_.clear();
    for (int mate = 1; mate < limits_.maxSequences; ++mate) add(mate, std::array{(steps_ + mate) % kTokens}, steps_);
    add(0, tokens, position);
    if (snapshotAt > 0) inputs_.snapshot(snapshotAt, static_cast<SlotId>(limits_.slots - 1));
    const Logits rows = executable_->step(inputs_);
    for (int row = limits_.maxSequences - 1; row < inputs_.rows(); ++row) {
      logits.insert(logits.end(), rows[row].begin(), rows[row].end());
    }
    ++steps_;
  }

  void resumeFromSnapshotOf(Feeder& other) {
    forEachBlock([&](int pool, int block, std::span<std::byte> bytes) {
      other.executable_->readState(pool, block, bytes);
      executable_->writeState(pool, block, bytes);
    });
    if (!program_.recurrent.empty()) executable_->copyState(program_.recurrentPool(), limits_.slots - 1, 0);
  }

 private:
  template <class Body>
  void forEachBlock(Body body) {
    for (int pool = 0; pool < std::ssize(blockBytes_); ++pool) {
      std::vector<std::byte> bytes(blockBytes_[pool]);
      const int blocks = pool == program_.recurrentPool() ? limits_.slots : limits_.pages[pool];
      for (int block = 0; block < blocks; ++block) body(pool, block, bytes);
    }
  }

  // Pages between the sinks and the window are left out, as the cache leaves them out.
  void add(int sequence, std::span<const int32_t> tokens, int position) {
    std::vector<std::vector<PageId>> tables;
    for (const Reach& reach : program_.pageGroups) {
      auto& table = tables.emplace_back(&pages_[sequence * pagesEach_], &pages_[sequence * pagesEach_] + pagesEach_);
      const int endOfStale = reach.window == 0 ? 0 : (position + 1 - reach.window) / limits_.pageSize;
      for (int page = ceilDiv(reach.sinks, limits_.pageSize); page < endOfStale; ++page) table[page] = kNoPage;
    }
    const std::vector<std::span<const PageId>> views(tables.begin(), tables.end());
    const auto inTurn = static_cast<AdapterId>(sequence % (std::ssize(program_.adapters) + 1) - 1);
    inputs_.add(tokens, position, {views, static_cast<SlotId>(sequence), sequence == 0 ? adapter_ : inTurn},
                static_cast<int>(tokens.size()));
  }

  const Program& program_;
  StepLimits limits_;
  std::vector<uint64_t> blockBytes_;
  std::unique_ptr<Executable> executable_;
  StepInputs inputs_;
  int pagesEach_;
  AdapterId adapter_;
  std::vector<PageId> pages_;
  int steps_ = 0;
};

}  // namespace

std::vector<float> feed(const Backend& backend, const Program& program, const Feeding& feeding) {
  const std::vector<int32_t> tokens = randomTokens(feeding.tokens);
  std::vector<float> logits;
  auto feeder = std::make_unique<Feeder>(backend, program, feeding);
  for (int position = 0; position < feeding.tokens;) {
    const int count = std::min(feeding.chunk, feeding.tokens - position);
    const bool moves = position < feeding.moveAt && feeding.moveAt <= position + count;
    feeder->step(std::span(tokens).subspan(position, count), position, moves ? feeding.moveAt : 0, logits);
    position = moves ? feeding.moveAt : position + count;
    if (!moves) continue;
    auto next = std::make_unique<Feeder>(backend, program, feeding);
    next->resumeFromSnapshotOf(*feeder);
    feeder = std::move(next);
    logits.resize(static_cast<size_t>(position) * program.vocabularySize());
  }
  return logits;
}

std::vector<float> OpSuite::runCpu(const Program& program, const Feeding& feeding) const {
  return feed(*backend(feeding.threads), program, feeding);
}

void OpSuite::expectNearReference(const Program& program, double tolerance, const Feeding& feeding) const {
  const std::vector<float> expected = feed(*makeReferenceBackend(), program, feeding);
  expectNear(runCpu(program, feeding), expected, tolerance, program.vocabularySize());
}

void expectNear(const std::vector<float>& actual, const std::vector<float>& expected, double tolerance, int width) {
  ASSERT_EQ(actual.size(), expected.size());
  const double squares = std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0);
  const double bound = tolerance * std::sqrt(squares / static_cast<double>(expected.size()));
  ASSERT_GT(bound, 0);
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::abs(actual[i] - expected[i]) <= bound) continue;
    FAIL() << "position " << i / width << ", channel " << i % width << ": " << actual[i] << " is not within " << bound
           << " of " << expected[i];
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

}  // namespace reprise::testing
