#pragma once

#include "backends/cpu/kernels/weights.h"

// Matrix products. Every output adds its terms in ascending order of column, in one lane, whatever the tile's shape.
namespace reprise::cpu::REPRISE_ISA {

template <class Product, int Rows>
concept PairsRows = Rows % 2 == 0 && requires {
  typename Product::RowPair;
};

// `Source` is Packed or Unpacked.
template <DType Type, class Source>
struct Quantized {
  static constexpr DTypeInfo kInfo = infoOf(Type);
  static constexpr bool kSigned = Packed<Type>::kHasTable || kInfo.codeBits == 8;
  using Product = Dot<kSigned ? 8 : kInfo.codeBits>;
  static constexpr int kGroupsPerSlice = kSliceColumns / kInfo.groupSize;
  static constexpr int kGroupQuads = kQuadsPerSlice / kGroupsPerSlice;
  static constexpr int kRunQuads = lesser(kGroupQuads, Product::kRunQuads);

  // Where the inputs take work and the weights none, the widest tile pays. Its rows then take each slice in turn.
  static constexpr bool kWide = Product::kFlipsWeights && kInfo.codeBits == 8;

  static constexpr int vectors(int rows) { return tileVectors(kWide ? 1 : rows); }
  static size_t bytes(int columns) {
    return static_cast<size_t>(columns / kSliceColumns / Source::kSlices) * Source::kBlockBytes;
  }

  static constexpr bool kLifted = Type == DType::kQ40;

  static int32_t negatedSum(const InputBlock& input, int part) {
    return kGroupsPerSlice == 1 ? input.negatedSum : input.negatedHalfSums[part];
  }
  // What a group's sum of products starts from, so that it ends exact.
  static int32_t start(const InputBlock& input, int part) {
    if constexpr (kSigned) return input.signedStart;
    if constexpr (Type == DType::kQ40) return input.q40Start;
    if constexpr (Type == DType::kQ6K) return input.q6kStarts[part];
    return negatedSum(input, part) * kInfo.offset;
  }

  // Adds the exact products of a run of quads. `weights(v, quad)` gives their bytes.
  template <int Rows, int Vectors>
  static void addRun(auto weights, int first, const InputBlock* inputs, Ints (&totals)[Rows][Vectors]) {
    Ints sums[Rows][Vectors];
    forTile<Rows, Vectors>([&](int row, int v) { sums[row][v] = Product::start(totals[row][v]); });
    REPRISE_UNROLL
    for (int step = 0; step < kRunQuads; ++step) {
      Ints w[Vectors];
      REPRISE_UNROLL
      for (int v = 0; v < Vectors; ++v) w[v] = weights(v, first + step);
      forTile<Rows, Vectors>([&](int row, int v) {
        sums[row][v] = Product::add(sums[row][v], w[v], splat(load<int32_t>(&inputs[row].codes[4 * (first + step)])));
      });
    }
    forTile<Rows, Vectors>([&](int row, int v) { totals[row][v] = Product::end(sums[row][v], totals[row][v]); });
  }

  // The same, where one instruction takes two rows and two quads.
  template <int Rows, int Vectors, PairsRows<Rows> Paired = Product>
  static void addRunInPairs(auto weights, int first, const InputBlock* inputs, Ints (&totals)[Rows][Vectors]) {
    typename Paired::RowPair sums[Rows / 2][Vectors] = {};
    REPRISE_UNROLL
    for (int step = 0; step < kRunQuads; step += 2) {
      const int quad = first + step;
      forTile<Rows / 2, Vectors>([&](int pair, int v) {
        sums[pair][v].add(weights(v, quad), weights(v, quad + 1), &inputs[2 * pair].codes[4 * quad],
                          &inputs[2 * pair + 1].codes[4 * quad]);
      });
    }
    forTile<Rows, Vectors>([&](int row, int v) { totals[row][v] += sums[row / 2][v].of(row % 2); });
  }

  // Adds one group of columns: an exact integer sum, scaled once.
  template <int Rows, int Vectors>
  static void addGroup(const PanelCursor<Vectors>& block, int slice, int part, const InputBlock* inputs,
                       Floats (*sums)[Vectors]) {
    const auto weights = [&](int v, int quad) { return Source::codes(block, v, slice, quad); };
    Ints products[Rows][Vectors];
    forTile<Rows, Vectors>([&](int row, int v) { products[row][v] = splat(start(inputs[row], part)); });
    REPRISE_UNROLL
    for (int run = 0; run < kGroupQuads; run += kRunQuads) {
      const int quad = part * kGroupQuads + run;
      if constexpr (PairsRows<Product, Rows>) {
        addRunInPairs(weights, quad, inputs, products);
      } else {
        addRun(weights, quad, inputs, products);
      }
    }
    const int group = slice * kGroupsPerSlice + part;
    REPRISE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Floats scale = Source::scale(block, v, group);
      const Floats minimum = kInfo.hasMin ? Source::minimum(block, v, group) : Floats{};
      REPRISE_UNROLL
      for (int row = 0; row < Rows; ++row) {
        Floats term = kLifted ? scaleLifted(products[row][v], scale) : toFloats(products[row][v]) * scale;
        if constexpr (kInfo.hasMin) term = fma(toFloats(splat(negatedSum(inputs[row], part))), minimum, term);
        sums[row][v] = fma(term, splat(inputs[row].scale), sums[row][v]);
      }
    }
  }

  template <int Rows, int Vectors>
  static void addAll(PanelCursor<Vectors> block, const MultiplyArgs& args, Floats (&sums)[Rows][Vectors]) {
    constexpr int kRowsAtOnce = kWide ? 1 : Rows;
    const InputBlock* inputs = args.input.blocks;
    for (int column = 0; column < args.columns; column += Source::kSlices * kSliceColumns) {
      for (int slice = 0; slice < Source::kSlices; ++slice, inputs += args.input.blockStride) {
        Source::prefetch(block, slice);
#pragma GCC unroll 1
        for (int row = 0; row < Rows; row += kRowsAtOnce) {
          if constexpr (kWide)
            asm volatile("" ::: "memory");  // or the compiler keeps all weights, in registers that it lacks
          REPRISE_UNROLL
          for (int part = 0; part < kGroupsPerSlice; ++part)
            addGroup<kRowsAtOnce>(block, slice, part, inputs + row, sums + row);
        }
      }
      block.advance(Source::kBlockBytes);
    }
  }
};

template <DType Type>
struct Unquantized {
  static constexpr int vectors(int rows) { return tileVectors(rows); }
  static size_t bytes(int columns) { return panelBytes(Type, columns); }

  template <int Rows, int Vectors>
  static void addAll(PanelCursor<Vectors> cursor, const MultiplyArgs& args, Floats (&sums)[Rows][Vectors]) {
    constexpr int kWidth = infoOf(Type).blockBytes;
    for (int column = 0; column < args.columns; ++column, cursor.advance(kWidth * kPanelChannels)) {
      cursor.prefetch(0, 1);
      Floats w[Vectors];
      REPRISE_UNROLL
      for (int v = 0; v < Vectors; ++v) w[v] = loadAs<Type>(cursor.at(v, 0, kWidth));
      REPRISE_UNROLL
      for (int row = 0; row < Rows; ++row) {
        const Floats x = splat(args.input.floats[row * args.input.floatStride + column]);
        REPRISE_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[row][v] = fma(w[v], x, sums[row][v]);
      }
    }
  }
};

// A tile's panels lie far apart, and the next tile takes the panel after each. So memory is read as a few long streams,
// and a prefetch past a panel's end fetches what comes next.
template <class Format, int Rows>
[[gnu::flatten, gnu::noinline]] void multiplyRows(const MultiplyArgs& args) {
  constexpr int kVectors = Format::vectors(Rows);
  constexpr int kPanels = PanelCursor<kVectors>::kPanels;
  const size_t bytes = Format::bytes(args.columns);
  const int tiles = ceilDiv(args.panelCount, kPanels);
  for (int tile = 0; tile < tiles; ++tile) {
    // Where the count does not divide, the last panel is computed twice.
    const auto panel = [&](int stream) { return lesser(stream * tiles + tile, args.panelCount - 1); };
    PanelCursor<kVectors> cursor;
    REPRISE_UNROLL
    for (int stream = 0; stream < kPanels; ++stream) cursor.panels[stream] = args.panels + panel(stream) * bytes;
    Floats sums[Rows][kVectors] = {};
    Format::addAll(cursor, args, sums);
    forTile<Rows, kVectors>([&](int row, int v) {
      const int channel = (row * args.panelCount + panel(v / kVectorsPerPanel)) * kPanelChannels;
      store(args.out + channel + v % kVectorsPerPanel * kLanes, sums[row][v]);
    });
  }
}

template <DType Type>
void multiply(const MultiplyArgs& args) {
  using Format = std::conditional_t<infoOf(Type).quantized(), Quantized<Type, Packed<Type>>, Unquantized<Type>>;
  withConstant<kTileRows>(args.input.rows, [&](auto rows) { multiplyRows<Format, rows()>(args); });
}

template <DType Type>
constexpr MatrixKernels matrixKernels() {
  if constexpr (unpacks(Type)) {
    return {multiply<Type>, unpack<Type>, multiplyRows<Quantized<Type, Unpacked<Type>>, kTileRows>};
  } else {
    return {multiply<Type>};
  }
}

}  // namespace reprise::cpu::REPRISE_ISA
