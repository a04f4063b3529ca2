#pragma once

#include "backends/cpu/kernels/vector.h"

// Matrix products. Every output adds its terms in ascending order of column, in one lane, whatever the tile's shape.
namespace reprise::cpu::REPRISE_ISA {

constexpr int kVectorsPerPanel = kPanelChannels / kLanes;
constexpr int kPrefetchBytes = 4096;

// A tile's place in the weights. Vector v covers some channels of panel v / kVectorsPerPanel.
template <int Vectors>
struct PanelCursor {
  static constexpr int kPanels = Vectors / kVectorsPerPanel;
  const std::byte* panels[kPanels];

  // Vector v's part of a field that has `width` bytes for each channel.
  const std::byte* at(int v, int offset, int width) const {
    return panels[v / kVectorsPerPanel] + offset + v % kVectorsPerPanel * kLanes * width;
  }
  void advance(int bytes) {
    REPRISE_UNROLL
    for (const std::byte*& panel : panels) panel += bytes;
  }
  // Unless inlined first, GCC drops a call that only prefetches as having no effect.
  [[gnu::always_inline]] void prefetch(int offset, int bytes) const {
    REPRISE_UNROLL
    for (const std::byte* panel : panels) {
      REPRISE_UNROLL
      for (int line = 0; line < bytes; line += 64) __builtin_prefetch(panel + offset + line + kPrefetchBytes);
    }
  }
};

template <DType Type>
struct Quantized {
  static constexpr DTypeInfo kInfo = infoOf(Type);
  static constexpr PanelBlock kLayout{kInfo};
  // Under its sanitizers, GCC does not take an address compared with null for a constant.
  template <const CodeTable* Table>
  struct Tag {};
  static constexpr bool kHasTable = !std::is_same_v<Tag<kInfo.table>, Tag<nullptr>>;
  static constexpr bool kSigned = kHasTable || kInfo.codeBits == 8;
  using Product = Dot<kSigned ? 8 : kInfo.codeBits>;
  // What the product sees, less the weight's true integer.
  static constexpr int kOffset = kSigned ? Product::kBias : kInfo.offset;
  static constexpr int kGroupsPerSlice = kSliceColumns / kInfo.groupSize;

  // One quad of weights as bytes, put together from the planes of the slice at `slice`.
  static Ints weights(const std::byte* slice, int quad) {
    Words codes{};
    REPRISE_UNROLL
    for (int planeBits = 8; planeBits > 0; planeBits /= 2) {
      if ((kInfo.codeBits & planeBits) == 0) continue;
      const PlaneField field = planeField(kInfo.codeBits, planeBits, quad);
      const auto plane = load<Words>(slice + field.offset);
      const int shift = field.codeShift - field.bit;
      codes |=
          (shift < 0 ? plane >> -shift : plane << shift) & ((((1U << planeBits) - 1) << field.codeShift) * 0x01010101);
    }
    if constexpr (kHasTable) return lookUp(kInfo.table->data(), reinterpret_cast<Ints>(codes));
    return reinterpret_cast<Ints>(codes);
  }

  // A group's scale or minimum: the block's, times the group's own where the type has those.
  template <int Vectors>
  static Floats factor(const PanelCursor<Vectors>& block, int v, int blockField, int groupField, int group) {
    const Floats common = loadAs<kInfo.scaleType>(block.at(v, blockField, 2));
    if constexpr (!kInfo.hasGroupScales()) return common;
    return common * toFloats(loadBytes(block.at(v, groupField + group * kPanelChannels, 1)));
  }

  // Adds one group of columns: an exact integer sum, scaled once.
  template <int Rows, int Vectors>
  static void addGroup(const PanelCursor<Vectors>& block, int slice, int part, const InputBlock* inputs,
                       Floats (&sums)[Rows][Vectors]) {
    constexpr int kQuads = kQuadsPerSlice / kGroupsPerSlice;
    const auto negatedSum = [&](int row) {
      return splat(kGroupsPerSlice == 1 ? inputs[row].negatedSum : inputs[row].negatedHalfSums[part]);
    };
    Ints products[Rows][Vectors];
    REPRISE_UNROLL
    for (int row = 0; row < Rows; ++row) {
      REPRISE_UNROLL
      for (int v = 0; v < Vectors; ++v) products[row][v] = Product::start(negatedSum(row) * kOffset);
    }
    REPRISE_UNROLL
    for (int step = 0; step < kQuads; ++step) {
      const int quad = part * kQuads + step;
      Ints w[Vectors];
      REPRISE_UNROLL
      for (int v = 0; v < Vectors; ++v)
        w[v] = weights(block.at(v, kLayout.codes + slice * kLayout.sliceBytes, 4), quad);
      REPRISE_UNROLL
      for (int row = 0; row < Rows; ++row) {
        const Ints x = splat(load<int32_t>(&inputs[row].codes[4 * quad]));
        REPRISE_UNROLL
        for (int v = 0; v < Vectors; ++v) products[row][v] = Product::add(products[row][v], w[v], x);
      }
    }
    const int group = slice * kGroupsPerSlice + part;
    REPRISE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Floats scale = factor(block, v, 0, kLayout.groupScales, group);
      const Floats minimum = kInfo.hasMin ? factor(block, v, kLayout.minScales, kLayout.groupMins, group) : Floats{};
      REPRISE_UNROLL
      for (int row = 0; row < Rows; ++row) {
        Floats term = toFloats(Product::end(products[row][v], negatedSum(row) * kOffset)) * scale;
        if constexpr (kInfo.hasMin) term = fma(toFloats(negatedSum(row)), minimum, term);
        sums[row][v] = fma(term, splat(inputs[row].scale), sums[row][v]);
      }
    }
  }

  template <int Rows, int Vectors>
  static void addAll(PanelCursor<Vectors> block, const MultiplyArgs& args, Floats (&sums)[Rows][Vectors]) {
    constexpr int kSlices = kInfo.blockSize / kSliceColumns;
    constexpr int kBytesPerSlice = kLayout.bytes / kSlices;
    const InputBlock* inputs = args.input.blocks;
    for (int column = 0; column < args.columns; column += kInfo.blockSize, block.advance(kLayout.bytes)) {
      for (int slice = 0; slice < kSlices; ++slice, inputs += args.input.blockStride) {
        block.prefetch(slice * kBytesPerSlice, kBytesPerSlice);
        REPRISE_UNROLL
        for (int part = 0; part < kGroupsPerSlice; ++part) addGroup(block, slice, part, inputs, sums);
      }
    }
  }
};

template <DType Type>
struct Unquantized {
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
template <DType Type, int Rows>
[[gnu::flatten, gnu::noinline]] void multiplyRows(const MultiplyArgs& args) {
  using Format = std::conditional_t<infoOf(Type).quantized(), Quantized<Type>, Unquantized<Type>>;
  constexpr int kVectors = tileVectors(Rows);
  constexpr int kPanels = PanelCursor<kVectors>::kPanels;
  const size_t bytes = panelBytes(Type, args.columns);
  const int tiles = ceilDiv(args.panelCount, kPanels);
  for (int tile = 0; tile < tiles; ++tile) {
    // Where the count does not divide, the last panel is computed twice.
    const auto panel = [&](int stream) { return lesser(stream * tiles + tile, args.panelCount - 1); };
    PanelCursor<kVectors> cursor;
    REPRISE_UNROLL
    for (int stream = 0; stream < kPanels; ++stream) cursor.panels[stream] = args.panels + panel(stream) * bytes;
    Floats sums[Rows][kVectors] = {};
    Format::addAll(cursor, args, sums);
    REPRISE_UNROLL
    for (int row = 0; row < Rows; ++row) {
      REPRISE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const int channel = (row * args.panelCount + panel(v / kVectorsPerPanel)) * kPanelChannels;
        store(args.out + channel + v % kVectorsPerPanel * kLanes, sums[row][v]);
      }
    }
  }
}

template <DType Type>
void multiply(const MultiplyArgs& args) {
  withConstant<kTileRows>(args.input.rows, [&](auto rows) { multiplyRows<Type, rows()>(args); });
}

}  // namespace reprise::cpu::REPRISE_ISA
