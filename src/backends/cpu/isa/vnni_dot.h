#pragma once

#include <cstdint>

// The integer product of VNNI at either width, over that set's `addByteProducts`.
namespace reprise::cpu::REPRISE_ISA {

// VNNI multiplies unsigned by signed bytes, so signed weights are moved up by 128.
template <int Bits>
struct Dot {
  static constexpr int kBias = Bits == 8 ? 128 : 0;
  static constexpr bool kFlipsWeights = false;
  static constexpr int kRunQuads = 8;
  static Ints start(Ints initial) { return initial; }
  static Ints add(Ints sums, Ints weights, Ints inputs) {
    if constexpr (Bits == 8) weights ^= static_cast<int32_t>(0x80808080);
    return addByteProducts(sums, weights, inputs);
  }
  static Ints end(Ints sums, Ints /*initial*/) { return sums; }
};

}  // namespace reprise::cpu::REPRISE_ISA
