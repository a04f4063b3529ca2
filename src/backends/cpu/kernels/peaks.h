#pragma once

#include "backends/cpu/kernels/vector.h"

// Loops that do nothing but load, or nothing but multiply, to find what the machine can do.
namespace reprise::cpu::REPRISE_ISA {

// Hides a value from the optimiser, so that work on it is neither hoisted nor dropped.
template <class Vector>
inline void conceal(Vector& x) {
  asm volatile("" : REPRISE_VECTOR_REGISTER(x));
}

inline void readAll(const std::byte* bytes, size_t size, int streams) {
  constexpr size_t kStep = 256;
  const size_t length = size / streams / kStep * kStep;
  for (size_t offset = 0; offset < length; offset += kStep) {
    for (int stream = 0; stream < streams; ++stream) {
      Ints x{};
      REPRISE_UNROLL
      for (size_t i = 0; i < kStep; i += sizeof x) x ^= load<Ints>(bytes + stream * length + offset + i);
      conceal(x);
    }
  }
}

// Enough independent sums to hide the latency, and few enough for 16 registers.
constexpr int kChains = 12;

template <class Vector, class Step>
inline void spin(int64_t iterations, Step step) {
  Vector sums[kChains] = {};
  Vector a{};
  for (int64_t i = 0; i < iterations; ++i) {
    REPRISE_UNROLL
    for (Vector& sum : sums) {
      conceal(a);
      sum = step(sum, a, a);
      conceal(sum);
    }
  }
}

// At 7 bits: the widest weights that every instruction set multiplies with no detour.
[[gnu::flatten]] inline double spinInt8(int64_t iterations) {
  spin<Ints>(iterations, Dot<7>::add);
  return 2.0 * sizeof(Ints) * kChains * static_cast<double>(iterations);
}

[[gnu::flatten]] inline double spinFp32(int64_t iterations) {
  spin<Floats>(iterations, [](Floats sum, Floats a, Floats b) { return fma(a, b, sum); });
  return 2.0 * kLanes * kChains * static_cast<double>(iterations);
}

}  // namespace reprise::cpu::REPRISE_ISA
