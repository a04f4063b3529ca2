#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "device/sizing.h"
#include "program/backend.h"

namespace reprise::pipeline {

// A Program with its sizes, and from `load` on with its weights and the inputs of its steps.
class StageModel {
 public:
  StageModel(Program program, StepLimits limits) : program_(std::move(program)), limits_(std::move(limits)) {}

  const Program& program() const { return program_; }
  const StepLimits& limits() const { return limits_; }
  uint64_t bytes(const Backend& backend) const { return bytesOf(program_, backend, limits_); }

  void load(const Backend& backend, const LoadProgress& progress = {});
  StepInputs& inputs() { return *inputs_; }
  Executable& executable() { return *executable_; }

  // Adds a sequence's next rows to the step, and returns the first. Each stream has the pages of one whole context.
  int add(int stream, std::span<const int32_t> tokens, int firstPosition, int outputs = 0);
  // The same for rows that come by their inputs.
  int add(int stream, int count, int firstPosition, int outputs = 0) {
    return add(stream, std::span(zeros_).first(count), firstPosition, outputs);
  }

  Logits step() { return executable_->step(*inputs_); }
  // False where it was abandoned, which leaves its results undefined. It allocates nothing.
  bool step(const std::function<bool()>& abandoned);
  ValueRows result(int index = 0) const { return executable_->exposed(static_cast<ExposedId>(index)); }

 private:
  Program program_;
  StepLimits limits_;
  std::unique_ptr<StepInputs> inputs_;
  std::unique_ptr<Executable> executable_;
  std::vector<PageId> pages_;
  std::vector<int32_t> zeros_;
};

// The limits of an encoder that takes one sequence at a time.
inline StepLimits oneSequenceOf(int rows) { return {.maxRows = rows, .maxSequences = 1, .context = rows}; }

}  // namespace reprise::pipeline
