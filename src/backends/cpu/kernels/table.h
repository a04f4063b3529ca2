#pragma once

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/encoder_attention.h"
#include "backends/cpu/kernels/frames.h"
#include "backends/cpu/kernels/low_rank.h"
#include "backends/cpu/kernels/matmul.h"
#include "backends/cpu/kernels/peaks.h"
#include "backends/cpu/kernels/recurrent.h"
#include "backends/cpu/kernels/rows.h"

namespace reprise::cpu::REPRISE_ISA {

template <size_t... Types>
constexpr auto matrixKernelsByType(std::index_sequence<Types...> /*all*/) {
  return std::array{matrixKernels<static_cast<DType>(Types)>()...};
}

constexpr Kernels kernelTable() {
  return {.tileRows = kTileRows,
          .matrix = matrixKernelsByType(std::make_index_sequence<kDTypes.size()>{}),
          .addUp = addUp,
          .quantize = quantize,
          .finish = finish,
          .normalize = normalize,
          .rotate = rotate,
          .pointwise = pointwise,
          .blend = blend,
          .storeKv = storeKv,
          .attend = attend,
          .attendToAll = attendToAll,
          .convolve = convolve,
          .scan = scan,
          .frames = frameKernels(),
          .readAll = readAll,
          .spinInt8 = spinInt8,
          .spinFp32 = spinFp32};
}

}  // namespace reprise::cpu::REPRISE_ISA
