#pragma once

#include <arm_neon.h>

#include <cstdint>
#include <cstring>

#define REPRISE_VECTOR_REGISTER "+w"

// The traits that NEON's extensions share.
namespace reprise::cpu::REPRISE_ISA {

constexpr int kLanes = 4;
using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));

constexpr int kTileRows = 4;
constexpr int tileVectors(int rows) { return rows == 1 ? 8 : 4; }
constexpr int kTileQueries = 5;
constexpr int attentionVectors(int /*queries*/) { return 4; }

constexpr bool kFusesProducts = true;
inline Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
inline Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
inline Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
inline float largest(Floats x) { return vmaxvq_f32(x); }
inline float total(Floats x) { return vaddvq_f32(x); }
inline int32_t total(Ints x) { return vaddvq_s32(x); }

inline uint16x4_t load64(const void* from) { return vld1_u16(static_cast<const uint16_t*>(from)); }
inline Floats loadHalves(const void* from) { return vcvt_f32_f16(vreinterpret_f16_u16(load64(from))); }
inline Ints loadShorts(const void* from) { return vreinterpretq_s32_u32(vmovl_u16(load64(from))); }
inline Ints loadBytes(const void* from) {
  int32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(word)))));
}
inline void storeHalves(void* to, Floats x) {
  const float16x4_t halves = vcvt_f16_f32(x);
  std::memcpy(to, &halves, sizeof halves);
}
inline void storeBytes(void* to, Ints x) {
  const int16x4_t shorts = vmovn_s32(x);
  const int8x8_t bytes = vmovn_s16(vcombine_s16(shorts, shorts));
  std::memcpy(to, &bytes, kLanes);
}

inline Ints lookUp(const int8_t* table, Ints codes) {
  return vreinterpretq_s32_s8(vqtbl1q_s8(vld1q_s8(table), vreinterpretq_u8_s32(codes)));
}

// Codes of under 8 bits are the same numbers whether signed or not.
struct SignedDot {
  static constexpr int kBias = 0;
  static constexpr bool kFlipsWeights = false;
  static constexpr int kRunQuads = 8;
  static Ints start(Ints initial) { return initial; }
  static Ints add(Ints sums, Ints weights, Ints inputs) {
    return vdotq_s32(sums, vreinterpretq_s8_s32(weights), vreinterpretq_s8_s32(inputs));
  }
  static Ints end(Ints sums, Ints /*initial*/) { return sums; }
};

}  // namespace reprise::cpu::REPRISE_ISA
