// The traits of AVX-512 with VNNI. portable.cpp says what each is for.
#include <immintrin.h>

#include <cstdint>

#define REPRISE_ISA avx512_vnni
#define REPRISE_VECTOR_REGISTER "+v"

namespace reprise::cpu::avx512_vnni {

constexpr int kLanes = 16;
using Floats = float __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));

constexpr int kTileRows = 8;
constexpr int tileVectors(int /*rows*/) { return 2; }
constexpr int kTileQueries = 6;
constexpr int attentionVectors(int /*queries*/) { return 4; }

inline __m512i raw(Ints x) { return reinterpret_cast<__m512i>(x); }
inline Ints ints(__m512i x) { return reinterpret_cast<Ints>(x); }
inline __m256i load256(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }
inline __m128i load128(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }

constexpr bool kFusesProducts = true;
inline Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
inline Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
inline Floats min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
inline float largest(Floats x) { return _mm512_reduce_max_ps(x); }
inline float total(Floats x) { return _mm512_reduce_add_ps(x); }
inline int32_t total(Ints x) { return _mm512_reduce_add_epi32(raw(x)); }

inline Floats loadHalves(const void* from) { return _mm512_cvtph_ps(load256(from)); }
inline Ints loadShorts(const void* from) { return ints(_mm512_cvtepu16_epi32(load256(from))); }
inline Ints loadBytes(const void* from) { return ints(_mm512_cvtepi8_epi32(load128(from))); }
inline void storeHalves(void* to, Floats x) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
inline void storeBytes(void* to, Ints x) { _mm_storeu_si128(static_cast<__m128i*>(to), _mm512_cvtepi32_epi8(raw(x))); }

inline Ints lookUp(const int8_t* table, Ints codes) {
  return ints(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load128(table)), raw(codes)));
}

inline Ints addByteProducts(Ints sums, Ints weights, Ints inputs) {
  return ints(_mm512_dpbusd_epi32(raw(sums), raw(weights), raw(inputs)));
}

}  // namespace reprise::cpu::avx512_vnni

#include "backends/cpu/isa/vnni_dot.h"
#include "backends/cpu/kernels/table.h"

namespace reprise::cpu {
extern constinit const Kernels kAvx512VnniKernels = avx512_vnni::kernelTable();
}
