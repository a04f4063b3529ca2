#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <type_traits>

#include "backends/cuda/launch.h"
#include "base/half.h"

// The part of CUDA C++ that the kernels use, and what kernels/device.cuh writes in PTX, for an ordinary compiler.
namespace reprise::cuda::standin {

[[noreturn]] void stop(const char* reason);
void syncBlock(const char* file, int line);

// What each lane of a warp gave to one warp-wide instruction.
struct Offers {
  uint32_t words[kWarp][6];
};
uint32_t* ownOffer();
// Returns once all lanes have made theirs. `instruction` must be the same in all: a shuffle's distance, or one of
// these.
enum Instruction { kLoadMatrices = kWarp, kMma16, kMma32 };
const Offers& exchange(int instruction);

// Counts the blocks that have started.
extern uint64_t blockSerial;

template <class T>
const T& aligned(const void* address) {
  if (reinterpret_cast<uintptr_t>(address) % sizeof(T) != 0) stop("a load is misaligned");
  return *static_cast<const T*>(address);
}

inline int dot4(uint32_t a, uint32_t b) {
  const auto product = [&](int shift) { return static_cast<int8_t>(a >> shift) * static_cast<int8_t>(b >> shift); };
  return product(0) + product(8) + product(16) + product(24);
}

// mma.m16n8k16 and m16n8k32 on signed bytes, with the registers in PTX's order.
void mma(int depth, const uint32_t* a, const uint32_t* b, int start, int (&sums)[4]);

}  // namespace reprise::cuda::standin

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's
#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)

namespace reprise::cuda {

struct uint3 {
  uint32_t x, y, z;
};
struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

extern uint3 threadIdx;
extern uint3 blockIdx;
extern uint3 gridDim;

inline void __syncthreads(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  standin::syncBlock(file, line);
}

// Kernels use it only to guide the compiler. One that relied on it would fail here.
inline void __syncwarp() {}

template <class T>
T __shfl_xor_sync(uint32_t /*lanes*/, T value, int distance) {
  std::memcpy(standin::ownOffer(), &value, sizeof(T));
  std::memcpy(&value, standin::exchange(distance).words[(threadIdx.x ^ distance) % kWarp], sizeof(T));
  return value;
}

template <class T>
T __ldg(const T* from) {
  return standin::aligned<T>(from);
}

inline int __dp4a(int a, int b, int sum) { return sum + standin::dot4(a, b); }

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (bytes >> (8 * (selectors >> (4 * i) & 7)) & 0xFF) << (8 * i);
  return picked;
}

inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline int __float2int_rn(float value) { return std::isnan(value) ? 0 : static_cast<int>(std::lrint(value)); }
// NOLINTEND(readability-identifier-naming)

inline int atomicAdd(int* to, int value) { return (*to += value) - value; }
inline uint32_t atomicAdd(uint32_t* to, uint32_t value) { return (*to += value) - value; }

template <class T>
T min(T a, T b) {
  static_assert(std::is_integral_v<T>);
  return b < a ? b : a;
}

// Of a number and NaN, the number.
template <class T>
T max(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(a)) return b;
  }
  return b > a ? b : a;
}

template <class Args, void (*Function)(Args)>
Kernel<Args> kernelOf() {
  void (*entry)(const void*) = [](const void* args) { Function(*static_cast<const Args*>(args)); };
  return {reinterpret_cast<const void*>(entry)};
}

// On the heap, where AddressSanitizer guards it. Each block finds it full of NaNs.
template <class T>
T& shared() {
  static_assert(sizeof(T) <= 48 << 10);
  static const auto kMemory = std::make_unique<T>();
  static uint64_t filledFor = 0;
  if (filledFor != standin::blockSerial) std::memset(static_cast<void*>(kMemory.get()), 0xFF, sizeof(T));
  filledFor = standin::blockSerial;
  return *kMemory;
}

inline uint4 loadStreaming(const void* from) { return standin::aligned<uint4>(from); }
inline void prefetchToL2(const void* from) { static_cast<void>(*static_cast<const volatile char*>(from)); }
inline float fromHalf(uint32_t bits) { return halfToFloat(static_cast<uint16_t>(bits)); }
inline uint16_t toHalf(float value) { return floatToHalf(value); }

inline void loadMatrices(uint32_t (&words)[4], const uint4* row) {
  std::memcpy(standin::ownOffer(), &standin::aligned<uint4>(row), sizeof(uint4));
  const standin::Offers& rows = standin::exchange(standin::kLoadMatrices);
  const uint32_t lane = threadIdx.x % kWarp;
  for (int matrix = 0; matrix < 4; ++matrix) words[matrix] = rows.words[8 * matrix + lane / 4][lane % 4];
}

inline void mma32(int (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2], int start) {
  standin::mma(32, a, b, start, sums);
}

inline void mma16(int (&sums)[4], const uint32_t (&a)[2], uint32_t b, int start) {
  standin::mma(16, a, &b, start, sums);
}

}  // namespace reprise::cuda
