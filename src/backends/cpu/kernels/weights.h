#pragma once

#include "backends/cpu/kernels/vector.h"

// Reading quantised panels: as they are stored, or as `unpack` has left them.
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
    if constexpr (kPanels >= kStreams) return;  // the processor follows so many faster by itself
    REPRISE_UNROLL
    for (const std::byte* panel : panels) {
      REPRISE_UNROLL
      for (int line = 0; line < bytes; line += 64) __builtin_prefetch(panel + offset + line + kPrefetchBytes);
    }
  }
};

template <DType Type>
struct Packed {
  static constexpr DTypeInfo kInfo = infoOf(Type);
  static constexpr PanelBlock kLayout{kInfo};
  static constexpr int kSlices = kInfo.blockSize / kSliceColumns;
  static constexpr int kBlockBytes = kLayout.bytes;
  // Under its sanitizers, GCC does not take an address compared with null for a constant.
  template <const CodeTable* Table>
  struct Tag {};
  static constexpr bool kHasTable = !std::is_same_v<Tag<kInfo.table>, Tag<nullptr>>;

  [[gnu::always_inline]] static void prefetch(const auto& block, int slice) {
    block.prefetch(slice * (kBlockBytes / kSlices), kBlockBytes / kSlices);
  }

  // One quad of weights as bytes, put together from its pieces.
  static Ints codes(const auto& block, int v, int slice, int quad) {
    const std::byte* packed = block.at(v, kLayout.codes + slice * kLayout.sliceBytes, 4);
    Words bytes{};
    REPRISE_UNROLL
    for (int index = 0; index < kMaxPieces; ++index) {
      const CodePiece piece = codePiece(kInfo.codeBits, quad, index);
      if (piece.width > 0)
        bytes |= (load<Words>(packed + piece.offset) >> (piece.bit - piece.codeShift)) & piece.mask();
    }
    if constexpr (kHasTable) return lookUp(kInfo.table->data(), reinterpret_cast<Ints>(bytes));
    return reinterpret_cast<Ints>(bytes);
  }

  static Floats scale(const auto& block, int v, int group) { return factor(block, v, 0, kLayout.groupScales, group); }
  static Floats minimum(const auto& block, int v, int group) {
    return factor(block, v, kLayout.minScales, kLayout.groupMins, group);
  }

 private:
  // The block's factor, times the group's own where the type has those.
  static Floats factor(const auto& block, int v, int blockField, int groupField, int group) {
    const Floats common = loadAs<kInfo.scaleType>(block.at(v, blockField, 2));
    if constexpr (!kInfo.hasGroupScales()) return common;
    return common * toFloats(loadBytes(block.at(v, groupField + group * kPanelChannels, 1)));
  }
};

// The same numbers, in blocks of one slice. They were written a moment ago, so nothing is prefetched.
template <DType Type>
struct Unpacked {
  static constexpr UnpackedSlice kLayout{infoOf(Type)};
  static constexpr int kSlices = 1;
  static constexpr int kBlockBytes = kLayout.bytes;

  static void prefetch(const auto& /*block*/, int /*slice*/) {}
  static Ints codes(const auto& block, int v, int /*slice*/, int quad) {
    return load<Ints>(block.at(v, kLayout.codes + quad * kQuadBytes, 4));
  }
  static Floats scale(const auto& block, int v, int group) { return load(block.at(v, group * kQuadBytes, 4)); }
  static Floats minimum(const auto& block, int v, int group) {
    return load(block.at(v, kLayout.minimums + group * kQuadBytes, 4));
  }
};

template <DType Type>
[[gnu::flatten]] void unpack(const std::byte* panels, int panelCount, int columns, std::byte* out) {
  using From = Packed<Type>;
  constexpr UnpackedSlice kTo{From::kInfo};
  constexpr int kGroups = kSliceColumns / From::kInfo.groupSize;
  PanelCursor<kVectorsPerPanel> block{{panels}};
  for (int left = panelCount * (columns / From::kInfo.blockSize); left > 0; --left, block.advance(From::kBlockBytes)) {
    for (int slice = 0; slice < From::kSlices; ++slice, out += kTo.bytes) {
      From::prefetch(block, slice);
      REPRISE_UNROLL
      for (int v = 0; v < kVectorsPerPanel; ++v) {
        const auto put = [&](int field, int index, auto x) {
          store(out + field + index * kQuadBytes + v * sizeof x, x);
        };
        REPRISE_UNROLL
        for (int group = 0; group < kGroups; ++group) {
          put(0, group, From::scale(block, v, slice * kGroups + group));
          if constexpr (From::kInfo.hasMin) put(kTo.minimums, group, From::minimum(block, v, slice * kGroups + group));
        }
        REPRISE_UNROLL
        for (int quad = 0; quad < kQuadsPerSlice; ++quad) put(kTo.codes, quad, From::codes(block, v, slice, quad));
      }
    }
  }
}

}  // namespace reprise::cpu::REPRISE_ISA
