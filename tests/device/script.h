#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <memory>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "formats/checkpoint.h"
#include "models/adapter.h"
#include "models/model.h"
#include "program/backend.h"
#include "support/largest_difference.h"

namespace reprise::testing {

// A tiny model, with those of the fixtures' adapters that are named.
inline Program tinyProgram(const std::string& path, Precision precision,
                           const std::vector<std::string>& adapters = {}) {
  const Checkpoint checkpoint = openCheckpoint(REPRISE_FIXTURES "/models/" + path);
  Model model = buildModel(checkpoint, precision);
  for (const std::string& name : adapters) addAdapter(model, checkpoint, REPRISE_FIXTURES "/adapters/" + name);
  return model.program;
}

// Drives a few sequences through an Executable, on scattered pages, and keeps all logits. Sequence n has adapter n - 1,
// if there is one.
class Script {
 public:
  static constexpr int kSequences = 5;
  static constexpr int kPageSize = 4;
  static constexpr int kPagesEach = 12;

  struct Run {
    int sequence;
    int tokens = 1;
    int outputs = tokens;
  };

  static StepLimits limitsFor(const Program& program, KvType kv = KvType::kF32) {
    const std::vector pages(program.pageGroups.size(), kSequences * kPagesEach);
    return {24, 12, kSequences, kPagesEach * kPageSize, kPageSize, pages, kv, kSequences};
  }

  Script(const Backend& backend, const Program& program, KvType kv = KvType::kF32)
      : program_(program),
        executable_(backend.bind(program, limitsFor(program, kv))),
        inputs_(program, limitsFor(program, kv)) {
    for (int page = 0; page < kSequences * kPagesEach; ++page) pages_.push_back(PageId{page});
    std::shuffle(pages_.begin(), pages_.end(), std::mt19937(1));
  }

  void step(const std::vector<Run>& runs, std::span<double> opSeconds = {}) {
    inputs_.clear();
    for (const auto [sequence, count, outputs] : runs) {
      std::vector<int32_t> tokens;
      for (int i = 0; i < count; ++i) tokens.push_back((37 * (lengths_[sequence] + i) + 11 * sequence) % 50);
      const std::vector tables(program_.pageGroups.size(),
                               std::span<const PageId>(pages_).subspan(sequence * kPagesEach, kPagesEach));
      const AdapterId adapter = sequence <= std::ssize(program_.adapters) ? AdapterId{sequence - 1} : kNoAdapter;
      inputs_.add(tokens, lengths_[sequence], {tables, SlotId{sequence}, adapter}, outputs);
      lengths_[sequence] += count;
    }
    const Logits rows = executable_->step(inputs_, opSeconds);
    for (int row = 0; row < inputs_.rowsOf(Rows::kOutputs); ++row) {
      logits.insert(logits.end(), rows[row].begin(), rows[row].end());
    }
  }

  void repeat(int times, const std::vector<Run>& runs) {
    for (int i = 0; i < times; ++i) step(runs);
  }

  Executable& executable() { return *executable_; }
  StepInputs& inputs() { return inputs_; }

  std::vector<float> logits;

 private:
  const Program& program_;
  std::unique_ptr<Executable> executable_;
  StepInputs inputs_;
  std::vector<PageId> pages_;
  int lengths_[kSequences] = {};
};

// Prompts of uneven lengths, and then a batch that grows, shrinks, changes its order and verifies guesses. It crosses
// the edges of pages, and of the buckets at 4, 8, 16 and 32 tokens.
inline void playRaggedBatches(Script& script) {
  script.step({{0, 1}});
  script.repeat(9, {{0}});
  script.step({{1, 3, 1}, {2, 13, 0}, {0}});
  script.step({{2, 4, 0}});
  script.repeat(4, {{0}, {1}, {2}});
  script.step({{3, 6, 1}, {1}});
  script.repeat(4, {{2}, {3}, {0}, {1}});
  script.repeat(4, {{1}, {3}});
  script.repeat(4, {{0}, {1}, {2}, {3}, {4}});
  script.repeat(4, {{4, 3}, {2}, {3, 2}});
  script.repeat(2, {{2}, {0}, {4}});
}

// How often a step asks whether it is abandoned, if every answer but the first is yes.
inline int questionsOfALateAbandonment(const Backend& backend) {
  const Program program = tinyProgram("llama", Precision::kStored);
  Script script(backend, program);
  std::atomic<int> asked = 0;
  script.inputs().abandonWhen([&] { return ++asked > 1; });
  script.step({{0, 12, 0}});
  return asked;
}

inline std::vector<float> raggedLogits(const Backend& backend, const Program& program, KvType kv = KvType::kF32) {
  Script script(backend, program, kv);
  playRaggedBatches(script);
  return script.logits;
}

}  // namespace reprise::testing
