#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "program/program.h"
#include "program/step.h"

namespace reprise {

// The most that a bound Program takes: weights + work, and the blocks of each pool.
struct MemoryNeed {
  uint64_t weights = 0;
  uint64_t work = 0;  // activations, logits, scratch, and what binding needs for a moment
  // A page of each group and then, with recurrent layers, a slot. A block takes memory only once it is used.
  std::vector<uint64_t> perBlock;
};

// A row of logits for each output that a step asked for, in order. An encoder has none.
struct Logits {
  const float* data = nullptr;
  int vocabularySize = 0;
  int stride = 0;

  std::span<const float> operator[](int output) const {
    return {data + static_cast<size_t>(output) * stride, static_cast<size_t>(vocabularySize)};
  }
};

// The rows of an exposed value.
struct ValueRows {
  const float* data = nullptr;
  int width = 0;
  int stride = 0;

  std::span<const float> operator[](int row) const {
    return {data + static_cast<size_t>(row) * stride, static_cast<size_t>(width)};
  }
};

class TokenPicker;

// A Program bound to a device. One thread drives it.
class Executable {
 public:
  virtual ~Executable() = default;

  // Runs one step. The logits are valid until the next, and their bits depend on nothing but their sequence's tokens.
  // The caller has checked that the ids are in the vocabulary.
  // With `opSeconds`, which has an entry for each op of the Program, each op's time is added to it.
  virtual Logits step(const StepInputs& inputs, std::span<double> opSeconds = {}) = 0;

  // A value of the last step, valid until the next. Its bits, too, depend on its sequence alone.
  virtual ValueRows exposed(ExposedId /*id*/) const { return {}; }

  // Between steps, these move one block of a pool: a page or a slot. Its bytes are as many as MemoryNeed::perBlock
  // says, and mean the same to any Executable with the same Program, page size, state type and numerics. Of the
  // Program, only the shapes and order of the pool's states count: so an encoder's pages serve a decoder's
  // cross-attention.
  virtual void copyState(int pool, int32_t from, int32_t to) = 0;
  virtual void readState(int pool, int32_t block, std::span<std::byte> bytes) = 0;
  virtual void writeState(int pool, int32_t block, std::span<const std::byte> bytes) = 0;
  // Gives a block its memory now, which spares the step that first uses it the page faults. No state changes.
  virtual void touchState(int /*pool*/, int32_t /*block*/) {}

  // Captures the graphs of decode steps now. False where there are none. No state changes.
  virtual bool captureGraphs() { return false; }
  // Null where logits are in the host's memory anyway.
  virtual TokenPicker* picker() { return nullptr; }
};

// Told the bytes done and the total, on the thread that binds. It may throw to abandon the load.
using LoadProgress = std::function<void(uint64_t done, uint64_t total)>;

class Backend {
 public:
  virtual ~Backend() = default;

  // For people: "CPU, AVX2, 4 threads".
  virtual std::string description() const = 0;

  // Names all in the back end that the bits of results and state depend on. Threads are not among it.
  virtual std::string numerics() const = 0;

  // The free bytes of a device with memory of its own, which `measure` then speaks of. Empty where it uses the host's.
  virtual std::optional<uint64_t> deviceMemory() const { return std::nullopt; }
  // Whether all blocks of the pools take their memory at binding.
  virtual bool commitsPools() const { return false; }

  // Cheap, and reads no weights. It does not depend on the counts of pages and slots.
  virtual MemoryNeed measure(const Program& program, const StepLimits& limits) const = 0;

  // The result needs neither the back end nor the caller's `program` to stay alive.
  virtual std::unique_ptr<Executable> bind(const Program& program, const StepLimits& limits,
                                           const LoadProgress& progress = {}) const = 0;
};

}  // namespace reprise
