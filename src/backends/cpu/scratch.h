#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backends/cpu/kernels.h"
#include "base/numbers.h"
#include "program/program.h"

namespace reprise::cpu {

// A linear op with no more rows than this has each thread prepare its own copy of the input, which saves a barrier.
inline constexpr int kPrivateRows = 2;
// A step with no more rows than this is short, and waits for memory rather than for arithmetic.
inline constexpr int kFewRows = 8;
// Floats that a thread holds between a tile's products and their finishing. They stay in the first-level cache.
inline constexpr int kProductFloats = 2048;
// From this many rows on, unpacking panels pays. As many are unpacked at a time as stay in the second-level cache.
inline constexpr int kUnpackingRows = 24;
inline constexpr int kUnpackedBytes = 320 << 10;
// Queries that go through a split together, and so share its trip from memory.
inline constexpr int kBlockQueries = 96;
// A step with no more rows than this has too few heads to share out, so the threads share out each head's splits.
inline constexpr int kSpreadRows = 8;
// Experts run in waves of this many slots for each thread, so that a long prompt needs little room.
inline constexpr int kWaveSlots = 384;

// Deals out arrays from one block, each on a cache line. With a null `memory`, it only counts.
struct Carver {
  std::byte* memory;
  size_t& bytes;  // taken so far

  template <class T>
  void operator()(T*& pointer, size_t count) const {
    if (memory != nullptr) pointer = reinterpret_cast<T*>(memory + bytes);
    bytes += roundUp(count * sizeof(T), 64);
  }
};

// Room for a linear op's input, after its norm and at 8 bits.
struct InputScratch {
  float* floats = nullptr;
  InputBlock* blocks = nullptr;
};

struct ThreadScratch {
  InputScratch input;
  float* products = nullptr;
  float* gateProducts = nullptr;
  std::byte* unpacked = nullptr;
  Query* queries = nullptr;
  Partial* splitPartials = nullptr;
  Partial* mergedPartials = nullptr;
  std::byte* gatheredTiles = nullptr;  // a split's keys and values, where pages are smaller than tiles
  float* encoderLanes = nullptr;
  float* expertShares = nullptr;  // of one row, and then the scores that it chooses by
  std::byte* frames = nullptr;
};

// A slot is one row's visit to one expert. Slots are sorted by expert.
struct ExpertScratch {
  int32_t* choiceExperts = nullptr;  // these three are [row][choice]
  float* choiceWeights = nullptr;
  int32_t* choiceSlots = nullptr;
  int32_t* slotChoices = nullptr;
  int32_t* firstSlots = nullptr;  // of each expert, and then the end
  int waveSlots = 0;              // the most in one wave, which the rest have room for
  float* wide = nullptr;          // each slot's input, and later its output
  float* hidden = nullptr;
  InputBlock* blocks = nullptr;
};

// What ops need beside their values, sized for the most demanding op of a Program.
struct Scratch {
  // With a null `memory`, only `bytes` is of use.
  Scratch(const Program& program, const StepLimits& limits, int threadCount, std::byte* memory);

  InputScratch input;
  ReducedRows reduced;
  ExpertScratch experts;
  Partial* spreadPartials = nullptr;
  float* encoderKeys = nullptr;  // these two are [head][row][channel]
  float* encoderValues = nullptr;
  std::vector<ThreadScratch> threads;
  size_t bytes = 0;
};

}  // namespace reprise::cpu
