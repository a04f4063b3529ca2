// The traits of any little-endian processor, in the compiler's generic vectors. Every file here defines these same
// names and then includes the kernels, which are compiled into its namespace.
#include <cstdint>
#include <cstring>

#include "base/half.h"

#define REPRISE_ISA portable
// How an asm statement names a vector that it may change.
#if defined(__x86_64__)
#define REPRISE_VECTOR_REGISTER "+x"
#elif defined(__aarch64__)
#define REPRISE_VECTOR_REGISTER "+w"
#else
#define REPRISE_VECTOR_REGISTER "+m"
#endif

namespace reprise::cpu::portable {

constexpr int kLanes = 4;
using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));

// Tiles are as large as the registers allow. A matrix tile is rows by vectors of output channels; an attention tile is
// queries by vectors of keys, or of a value's channels.
constexpr int kTileRows = 2;
constexpr int tileVectors(int /*rows*/) { return 4; }
constexpr int kTileQueries = 2;
constexpr int attentionVectors(int /*queries*/) { return 4; }

// Whether `fma` rounds only once.
constexpr bool kFusesProducts = false;
inline Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
inline Floats max(Floats a, Floats b) { return a > b ? a : b; }
inline Floats min(Floats a, Floats b) { return a < b ? a : b; }

// Across the lanes.
inline float largest(Floats x) {
  x = max(x, Floats{x[2], x[3], x[0], x[1]});
  return x[0] > x[1] ? x[0] : x[1];
}
template <class Vector>
auto total(Vector x) {
  return (x[0] + x[2]) + (x[1] + x[3]);
}

// Narrow types in memory, one to a lane: halves, unsigned shorts and signed bytes.
template <class Element>
Ints loadNarrow(const void* from) {
  Element x[kLanes];
  std::memcpy(x, from, sizeof x);
  return Ints{x[0], x[1], x[2], x[3]};
}
inline Ints loadShorts(const void* from) { return loadNarrow<uint16_t>(from); }
inline Ints loadBytes(const void* from) { return loadNarrow<int8_t>(from); }
inline Floats loadHalves(const void* from) {
  const Ints halves = loadShorts(from);
  const Ints shifted = (halves & 0x7FFF) << 13;
  const Ints special = ((halves & 0x7C00) == 0x7C00) & 0x7F800000;
  const auto magnitude = reinterpret_cast<Ints>(reinterpret_cast<Floats>(shifted) * 0x1p112F);
  return reinterpret_cast<Floats>(magnitude | special | (((halves & 0x8000) != 0) & INT32_MIN));
}
inline void storeHalves(void* to, Floats x) {
  const uint16_t halves[] = {floatToHalf(x[0]), floatToHalf(x[1]), floatToHalf(x[2]), floatToHalf(x[3])};
  std::memcpy(to, halves, sizeof halves);
}
inline void storeBytes(void* to, Ints x) {
  for (int lane = 0; lane < kLanes; ++lane) static_cast<int8_t*>(to)[lane] = static_cast<int8_t>(x[lane]);
}

// Replaces each byte, from 0 to 15, by that entry of the table.
[[gnu::noinline]] inline Ints lookUp(const int8_t* table, Ints codes) {
  using Bytes = int8_t __attribute__((vector_size(16)));
  auto bytes = reinterpret_cast<Bytes>(codes);
  for (int i = 0; i < 16; ++i) bytes[i] = table[bytes[i]];
  return reinterpret_cast<Ints>(bytes);
}

// Exact sums of byte products, four to a lane, over at most kRunQuads. Inputs are signed; weights are signed at 8 bits
// and unsigned below. end(add(...add(start(initial)...)), initial) is initial + sum((weight + kBias) * input).
// With kFlipsWeights, it is less by the magnitude of each negative input.
// With a `kShortStart`, `initial` is two 16-bit numbers: for the first two columns of each quad, and for the last two.
// A set that can multiply two rows at once adds a `RowPair`, as neon_i8mm.cpp does.
template <int Bits>
struct Dot {
  static constexpr int kBias = 0;
  static constexpr bool kFlipsWeights = false;
  static constexpr int kRunQuads = 8;
  static Ints start(Ints initial) { return initial; }
  static Ints add(Ints sums, Ints weights, Ints inputs) {
    using Shorts = int16_t __attribute__((vector_size(16)));
    using Unsigned = uint32_t __attribute__((vector_size(16)));
    const auto even = [](Ints x) { return reinterpret_cast<Shorts>(reinterpret_cast<Unsigned>(x) << 8) >> 8; };
    const auto odd = [](Ints x) { return reinterpret_cast<Shorts>(x) >> 8; };
    // No input is -128, so two products fit 16 bits.
    const auto pairs = reinterpret_cast<Ints>(even(weights) * even(inputs) + odd(weights) * odd(inputs));
    return sums + (pairs >> 16) + (reinterpret_cast<Ints>(reinterpret_cast<Unsigned>(pairs) << 16) >> 16);
  }
  static Ints end(Ints sums, Ints /*initial*/) { return sums; }
};

}  // namespace reprise::cpu::portable

#include "backends/cpu/kernels/table.h"

namespace reprise::cpu {
extern constinit const Kernels kPortableKernels = portable::kernelTable();
}
