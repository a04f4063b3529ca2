#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "device/sizing.h"
#include "program/backend.h"

// What the stages that run Programs of their own have in common.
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

  // False where it was abandoned, which leaves its results undefined. It allocates nothing.
  bool step(const std::function<bool()>& abandoned);
  ValueRows result(int index = 0) const { return executable_->exposed(static_cast<ExposedId>(index)); }

 private:
  Program program_;
  StepLimits limits_;
  std::unique_ptr<StepInputs> inputs_;
  std::unique_ptr<Executable> executable_;
};

// The limits of an encoder that takes one sequence at a time.
inline StepLimits oneSequenceOf(int rows) { return {.maxRows = rows, .maxSequences = 1, .context = rows}; }

}  // namespace reprise::pipeline
