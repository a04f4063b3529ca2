#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cmath>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <utility>
#include <vector>

#include "engine/engine.h"

namespace reprise::testing {

using Tokens = std::vector<int32_t>;
using Steps = std::vector<std::vector<int>>;

inline constexpr int kVocabulary = 104;
inline constexpr int32_t kGivesNan = 101;
inline constexpr int32_t kBreaksTheStep = 102;

// Depends on every token and its place, so that a wrong page changes the answer.
inline int32_t toyNext(const Tokens& history) {
  int64_t hash = 0;
  for (const int32_t token : history) hash = (hash * 31 + token + 1) % 1'000'003;
  return static_cast<int32_t>(hash % 97);
}

inline Tokens toyAnswer(Tokens history, int count) {
  for (int i = 0; i < count; ++i) history.push_back(toyNext(history));
  return {history.end() - count, history.end()};
}

// Holds the engine inside a step, so that a test decides what arrives between which steps.
class Gate {
 public:
  void pass(const StepInputs& inputs) {
    std::unique_lock lock(mutex_);
    steps_.emplace_back();
    for (const auto& sequence : inputs.sequences()) steps_.back().push_back(sequence.rowCount);
    changed_.notify_all();
    changed_.wait(lock, [&] { return std::ssize(steps_) <= allowed_; });
  }
  void allow(int steps) {
    const std::lock_guard lock(mutex_);
    allowed_ = steps;
    changed_.notify_all();
  }
  void open() { allow(INT_MAX); }
  // Returns with the engine held inside this step, counted from 1.
  void runInto(int step) {
    allow(step - 1);
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return std::ssize(steps_) == step; });
  }
  std::vector<std::vector<int>> steps() {
    const std::lock_guard lock(mutex_);
    return steps_;
  }

  std::atomic<uint32_t> touchedPages = 0;  // a bit for each

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int allowed_ = 0;
  std::vector<std::vector<int>> steps_;  // the rows of each sequence
};

// Keeps tokens in the pages, where a real model keeps keys and values.
class ToyModel : public Executable {
 public:
  ToyModel(const StepLimits& limits, Gate& gate)
      : gate_(gate), pages_(limits.pages[0], Tokens(limits.pageSize)), pageSize_(limits.pageSize) {}

  Logits step(const StepInputs& inputs, std::span<double> /*opSeconds*/) override {
    gate_.pass(inputs);
    const auto slot = [&](int row, int position) -> int32_t& {
      return pages_.at(static_cast<size_t>(inputs.pagesOfRow(row, 0)[position / pageSize_]))[position % pageSize_];
    };
    if (std::ranges::count(inputs.tokens(), kBreaksTheStep) > 0) throw std::runtime_error("the device is lost");
    for (int row = 0; row < inputs.rows(); ++row) slot(row, inputs.positions()[row]) = inputs.tokens()[row];
    logits_.clear();
    for (const int row : inputs.outputRows()) {
      Tokens history;
      for (int position = 0; position <= inputs.positions()[row]; ++position) history.push_back(slot(row, position));
      logits_.resize(logits_.size() + kVocabulary);
      logits_.end()[toyNext(history) - kVocabulary] = std::ranges::count(history, kGivesNan) > 0 ? NAN : 1;
    }
    return {logits_.data(), kVocabulary, kVocabulary};
  }
  void touchState(int /*pool*/, int32_t block) override { gate_.touchedPages |= 1U << block; }
  void copyState(int /*pool*/, int32_t from, int32_t to) override { pages_.at(to) = pages_.at(from); }
  void readState(int /*pool*/, int32_t /*block*/, std::span<std::byte> /*bytes*/) override { FAIL() << "no disk"; }
  void writeState(int /*pool*/, int32_t /*block*/, std::span<const std::byte> /*bytes*/) override {
    FAIL() << "no disk";
  }

 private:
  Gate& gate_;
  std::vector<Tokens> pages_;
  int pageSize_;
  std::vector<float> logits_;
};

class EngineTest : public ::testing::Test {
 protected:
  // The pool holds just one context.
  static MemoryPlan toyPlan(int prefillChunk) {
    return {{.limits = {.maxRows = 8, .maxOutputs = 3, .maxSequences = 3, .context = 64, .pageSize = 4, .pages = {16}},
             .prefillChunk = prefillChunk,
             .pools = {{.blockBytes = 4 * sizeof(int32_t)}}}};
  }
  std::unique_ptr<Engine> makeEngine(const MemoryPlan& plan, std::unique_ptr<Drafter> drafter = {},
                                     const BlockReuseConfig& reuse = {}) {
    const Program program{.values = {{.width = kVocabulary}}, .pageGroups = {Reach{}}};
    return std::make_unique<Engine>(std::make_unique<ToyModel>(plan.limits, gate), program, plan, reuse, nullptr,
                                    std::move(drafter));
  }

  void TearDown() override { gate.open(); }

  static Job greedy(const Tokens& prompt, int64_t maxTokens) {
    return {.prompt = prompt, .sampling = {.temperature = 0}, .maxTokens = maxTokens};
  }
  std::shared_ptr<Channel> submit(const Tokens& prompt, int64_t maxTokens) { return submit(greedy(prompt, maxTokens)); }
  std::shared_ptr<Channel> submit(Job job) {
    Arrivals arrivals;
    std::shared_ptr<Channel> channel = engine->add(arrivals, std::move(job));
    engine->submit(arrivals);
    return channel;
  }
  // The rows of each sequence in each step, for prompts of these lengths that share nothing and arrive together.
  Steps stepsFor(const std::vector<int>& lengths, int64_t maxTokens) {
    Arrivals arrivals;
    std::vector<std::shared_ptr<Channel>> channels;
    int32_t token = 0;
    for (const int length : lengths)
      channels.push_back(engine->add(arrivals, greedy(Tokens(length, ++token), maxTokens)));
    engine->submit(arrivals);
    for (const auto& channel : channels) answerOf(channel);
    return gate.steps();
  }
  Tokens answerOf(const std::shared_ptr<Channel>& channel, FinishReason reason = FinishReason::kLength) {
    gate.open();
    const Channel::Status status = channel->waitForEnd();
    EXPECT_EQ(status.ending.reason, reason);
    const std::span<const int32_t> tokens = channel->tokens({}, status.written);
    return {tokens.begin(), tokens.end()};
  }

  Gate gate;
  std::unique_ptr<Engine> engine = makeEngine(toyPlan(8));
};

}  // namespace reprise::testing
