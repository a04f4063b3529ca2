#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace reprise::jinja {

constexpr size_t kMaxSourceBytes = size_t{1} << 20;
constexpr size_t kMaxTextBytes = size_t{64} << 20;  // of the output, and of any one string
constexpr size_t kMaxMemoryBytes = size_t{256} << 20;
constexpr size_t kMaxArguments = 256;
constexpr int kMaxSyntaxDepth = 100;  // of brackets and blocks
constexpr int kMaxValueDepth = 200;   // of lists and dicts
constexpr int kMaxStackDepth = 600;   // of operators, blocks and macro calls in progress

// What one render may still use. Every operation on a value draws on the budget of its thread, so that none can be
// left out by mistake. Outside a render nothing is counted.
class Budget {
 public:
  explicit Budget(uint64_t steps) : allowedSteps_(steps), outer_(std::exchange(active, this)) {}
  ~Budget() { active = outer_; }
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  // A step is about the work of evaluating one name.
  static void spend(uint64_t steps = 1) {
    if (active != nullptr && (active->steps_ += steps) > active->allowedSteps_) active->failOnSteps();
  }
  static void spendOnCopy(size_t bytes) { spend(1 + bytes / 128); }
  static void spendOnScan(size_t bytes) { spend(1 + bytes / 8); }

  // Memory that counts against the budget for as long as this lives. It must not outlive the budget.
  class Memory {
   public:
    explicit Memory(size_t bytes = 0) { grow(bytes); }
    Memory(Memory&& other) noexcept : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
    ~Memory() {
      if (budget_ != nullptr) budget_->memory_ -= bytes_;
    }
    void grow(size_t bytes);

   private:
    Budget* budget_ = active;
    size_t bytes_ = 0;
  };

  // One level of recursion.
  class Frame {
   public:
    Frame() {
      spend();
      if (active->depth_ == kMaxStackDepth) failOnDepth();
      ++active->depth_;
    }
    ~Frame() { --active->depth_; }
    Frame(const Frame&) = delete;
    Frame& operator=(const Frame&) = delete;
  };

 private:
  [[noreturn]] void failOnSteps() const;
  [[noreturn]] static void failOnDepth();

  static inline thread_local Budget* active = nullptr;
  uint64_t allowedSteps_;
  Budget* outer_;
  uint64_t steps_ = 0;
  size_t memory_ = 0;
  int depth_ = 0;
};

}  // namespace reprise::jinja
