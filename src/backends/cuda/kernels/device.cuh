#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "backends/cuda/launch.h"

// All that the kernels need of the device beyond CUDA C++. The tests' stand-in gives the same on a CPU.
#ifndef __CUDACC__
#include "standin/device.h"
#else
namespace reprise::cuda {

template <class Args, void (*Function)(Args)>
Kernel<Args> kernelOf() {
  return {reinterpret_cast<const void*>(Function)};
}

// The block's one T.
template <class T>
__device__ __forceinline__ T& shared() {
  __shared__ T memory;
  return memory;
}

// For weights, which are read once and so should not push the inputs out of L1.
__device__ __forceinline__ uint4 loadStreaming(const void* from) {
  uint4 words;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(__cvta_generic_to_global(from)));
  return words;
}

__device__ __forceinline__ void prefetchToL2(const void* from) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(from)));
}

// Of the low 16 bits.
__device__ __forceinline__ float fromHalf(uint32_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<uint16_t>(bits)));
  return value;
}

__device__ __forceinline__ uint16_t toHalf(float value) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// Four matrices of 8 rows of 16 bytes, from shared memory. Lane 8 * m + r points at row r of matrix m, and each lane
// gets word lane % 4 of row lane / 4 of each.
__device__ __forceinline__ void loadMatrices(uint32_t (&words)[4], const uint4* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(row)))
               : "memory");
}

// A warp's 16 x 32 signed bytes times 32 x 8, plus `start`, with the registers in PTX's order.
__device__ __forceinline__ void mma32(int (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2], int start) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%10, %10, %10, %10};"
      : "=r"(sums[0]), "=r"(sums[1]), "=r"(sums[2]), "=r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(start));
}

// The same for 16 x 16 times 16 x 8.
__device__ __forceinline__ void mma16(int (&sums)[4], const uint32_t (&a)[2], uint32_t b, int start) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, %7, %7, %7};"
               : "=r"(sums[0]), "=r"(sums[1]), "=r"(sums[2]), "=r"(sums[3])
               : "r"(a[0]), "r"(a[1]), "r"(b), "r"(start));
}

}  // namespace reprise::cuda
#endif

#define REPRISE_DEVICE __device__ __forceinline__

namespace reprise::cuda {

constexpr uint32_t kAllLanes = 0xFFFFFFFF;

REPRISE_DEVICE int threadId() { return static_cast<int>(threadIdx.x); }
REPRISE_DEVICE int laneId() { return static_cast<int>(threadIdx.x % kWarp); }
REPRISE_DEVICE int warpId() { return static_cast<int>(threadIdx.x / kWarp); }
REPRISE_DEVICE Grid blockId() {
  return {static_cast<int>(blockIdx.x), static_cast<int>(blockIdx.y), static_cast<int>(blockIdx.z)};
}

// For what no thread of the running kernel writes.
template <class T>
REPRISE_DEVICE T load(const void* from) {
  return __ldg(static_cast<const T*>(from));
}

// Over each `Lanes` neighbours. All of them get the same bits, and the whole warp must take part.
template <int Lanes, class T>
REPRISE_DEVICE T sumOfLanes(T value) {
#pragma unroll
  for (int distance = 1; distance < Lanes; distance *= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

template <int Lanes, class T>
REPRISE_DEVICE T maxOfLanes(T value) {
#pragma unroll
  for (int distance = 1; distance < Lanes; distance *= 2) {
    value = max(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// These bits order as the magnitudes do, with NaN on top, so that a maximum does not hide it.
REPRISE_DEVICE int magnitudeBits(float value) { return __float_as_int(value) & 0x7FFFFFFF; }

REPRISE_DEVICE float signedByte(uint32_t word, int index) {
  return static_cast<float>(static_cast<int8_t>(word >> (8 * index)));
}

REPRISE_DEVICE float4 floatsOf(uint4 words) {
  return {__uint_as_float(words.x), __uint_as_float(words.y), __uint_as_float(words.z), __uint_as_float(words.w)};
}

REPRISE_DEVICE float4 fromHalves(uint32_t first, uint32_t second) {
  return {fromHalf(first), fromHalf(first >> 16), fromHalf(second), fromHalf(second >> 16)};
}

REPRISE_DEVICE float4 fromBytes(uint32_t word, float scale) {
  return {signedByte(word, 0) * scale, signedByte(word, 1) * scale, signedByte(word, 2) * scale,
          signedByte(word, 3) * scale};
}

// In ascending order, with one rounding for each term.
REPRISE_DEVICE float addProducts(float sum, float4 a, float4 b) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

REPRISE_DEVICE float4 addScaled(float4 sum, float scale, float4 x) {
  return {fmaf(scale, x.x, sum.x), fmaf(scale, x.y, sum.y), fmaf(scale, x.z, sum.z), fmaf(scale, x.w, sum.w)};
}

}  // namespace reprise::cuda
