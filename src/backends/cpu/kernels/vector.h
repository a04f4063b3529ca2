#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "backends/cpu/kernels.h"

// Loops over a tile must unroll, or its sums cannot stay in registers. Under a sanitizer that takes minutes to compile.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define REPRISE_UNROLL _Pragma("GCC unroll 1")
#else
#define REPRISE_UNROLL _Pragma("GCC unroll 16")
#endif

// Vector helpers that are the same for every instruction set.
namespace reprise::cpu::REPRISE_ISA {

using Words = uint32_t __attribute__((vector_size(sizeof(Ints))));

// A core reads memory fastest as this many sequential streams at once.
constexpr int kStreams = 4;

constexpr int lesser(int a, int b) { return a < b ? a : b; }
constexpr int greater(int a, int b) { return a > b ? a : b; }

template <class T = Floats>
inline T load(const void* from) {
  T x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

template <class T>
inline void store(void* to, T x) {
  std::memcpy(to, &x, sizeof x);
}

inline Floats splat(float x) { return x - Floats{}; }
inline Ints splat(int32_t x) { return x - Ints{}; }
inline Floats toFloats(Ints x) { return __builtin_convertvector(x, Floats); }
inline Floats abs(Floats x) { return reinterpret_cast<Floats>(reinterpret_cast<Ints>(x) & INT32_MAX); }
inline Ints shiftLeft(Ints x, int bits) { return reinterpret_cast<Ints>(reinterpret_cast<Words>(x) << bits); }

inline Ints laneNumbers() {
  constexpr int32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Ints>(kNumbers);
}

template <DType Type>
inline Floats loadAs(const void* from) {
  if constexpr (Type == DType::kF16) return loadHalves(from);
  if constexpr (Type == DType::kBf16) return reinterpret_cast<Floats>(shiftLeft(loadShorts(from), 16));
  return load(from);
}

// Adding this leaves a float's nearest integer in its low bits.
constexpr float kRounder = 0x1.8p23F;

// Adding this to an integer under 2^22 gives the bits of that integer plus kRounder, as a float. One fused operation
// then takes kRounder off and scales, which spares the conversion.
constexpr int32_t kLift = kFusesProducts ? __builtin_bit_cast(int32_t, kRounder) : 0;

// The lifted integers times `scale`, rounded once. The scale must have at most 22 significant bits.
inline Floats scaleLifted(Ints lifted, Floats scale) {
  if constexpr (!kFusesProducts) return toFloats(lifted) * scale;
  return fma(reinterpret_cast<Floats>(lifted), scale, scale * -kRounder);
}

template <class Product>
concept StartsShort = Product::kShortStart;

// For values that fit a signed byte. Whatever else comes in, NaN too, the result does.
inline Ints roundToBytes(Floats x) { return shiftLeft(reinterpret_cast<Ints>(x + kRounder), 24) >> 24; }

// Within 2e-7 of exp(x), relatively, for x in [-87, 88]; clamped to that range.
inline Floats exp(Floats x) {
  x = min(splat(88.0F), max(splat(-87.0F), x));
  const Floats rounded = fma(x, splat(1.44269504F), splat(kRounder));
  const Floats doublings = rounded - kRounder;
  // ln 2 in two parts, of which the first multiplies exactly.
  const Floats rest = fma(doublings, splat(2.12194440e-4F), fma(doublings, splat(-0.693359375F), x));
  Floats series = splat(1.0F / 720);
  REPRISE_UNROLL
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) series = fma(series, rest, splat(term));
  return reinterpret_cast<Floats>(reinterpret_cast<Words>(series) + (reinterpret_cast<Words>(rounded) << 23));
}

// One vector's place in rows of floats. The last of a row may be short, and then reads as if padded with zeros.
struct Lanes {
  int offset;
  int count;

  Floats of(const float* row) const {
    Floats x{};
    std::memcpy(&x, row + offset, count * sizeof(float));
    return x;
  }
  void put(float* row, Floats x) const { std::memcpy(row + offset, &x, count * sizeof(float)); }
};

// A tail runs the same code as the body, so that it rounds alike. Kernels that use this are flattened.
template <class Body>
inline void forEachVector(int count, Body body) {
  int offset = 0;
  for (; offset + kLanes <= count; offset += kLanes) body(Lanes{offset, kLanes});
  if (offset < count) body(Lanes{offset, count - offset});
}

template <int Rows, int Vectors, class Body>
inline void forTile(Body body) {
  REPRISE_UNROLL
  for (int row = 0; row < Rows; ++row) {
    REPRISE_UNROLL
    for (int v = 0; v < Vectors; ++v) body(row, v);
  }
}

// Calls body with `count`, from 1 to Max, as a compile-time constant.
template <int Max, class Body>
inline void withConstant(int count, Body body) {
  if (count == Max) return body(std::integral_constant<int, Max>{});
  if constexpr (Max > 1) withConstant<Max - 1>(count, body);
}

}  // namespace reprise::cpu::REPRISE_ISA
