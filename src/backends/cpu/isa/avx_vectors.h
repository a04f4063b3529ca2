#pragma once

#include <immintrin.h>

#include <cstdint>

#define REPRISE_VECTOR_REGISTER "+x"

// The traits that AVX2 and AVX-VNNI share: all but the integer product.
namespace reprise::cpu::REPRISE_ISA {

constexpr int kLanes = 8;
using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));

constexpr int kTileRows = 4;
constexpr int tileVectors(int rows) { return rows == 1 ? 8 : 2; }
constexpr int kTileQueries = 6;
constexpr int attentionVectors(int queries) { return queries <= 3 ? 4 : 2; }

inline __m256i raw(Ints x) { return reinterpret_cast<__m256i>(x); }
inline Ints ints(__m256i x) { return reinterpret_cast<Ints>(x); }
inline __m128i load128(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }

// Combines all lanes, halving their number in each step.
template <class Vector, class Combine>
auto fold(Vector x, Combine combine) {
  const auto floats = [&] { return reinterpret_cast<__m256>(x); };
  x = combine(x, reinterpret_cast<Vector>(_mm256_permute2f128_ps(floats(), floats(), 1)));
  x = combine(x, reinterpret_cast<Vector>(_mm256_permute_ps(floats(), 0b01001110)));
  return combine(x, reinterpret_cast<Vector>(_mm256_permute_ps(floats(), 0b10110001)))[0];
}

constexpr bool kFusesProducts = true;
inline Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
inline Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
inline Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
inline float largest(Floats x) { return fold(x, max); }
template <class Vector>
auto total(Vector x) {
  return fold(x, [](Vector a, Vector b) { return a + b; });
}

inline Floats loadHalves(const void* from) { return _mm256_cvtph_ps(load128(from)); }
inline Ints loadShorts(const void* from) { return ints(_mm256_cvtepu16_epi32(load128(from))); }
inline Ints loadBytes(const void* from) { return ints(_mm256_cvtepi8_epi32(_mm_loadu_si64(from))); }
inline void storeHalves(void* to, Floats x) {
  _mm_storeu_si128(static_cast<__m128i*>(to), _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
inline void storeBytes(void* to, Ints x) {
  const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(raw(x)), _mm256_extracti128_si256(raw(x), 1));
  _mm_storeu_si64(to, _mm_packs_epi16(shorts, shorts));
}

inline Ints lookUp(const int8_t* table, Ints codes) {
  return ints(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load128(table)), raw(codes)));
}

}  // namespace reprise::cpu::REPRISE_ISA
