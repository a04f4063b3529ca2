#pragma once

#include <cstddef>

#include "base/numbers.h"
#include "program/step.h"

namespace reprise::cpu {

// Attention reads keys and values in tiles of 16 tokens, and sums them in splits of 256. Both start at multiples of
// their size in absolute position, so the order of every sum is the same whatever the page size or the chunking.
inline constexpr int kTileTokens = 16;
inline constexpr int kSplitTokens = 256;
inline constexpr int kSplitTiles = kSplitTokens / kTileTokens;

// One head's keys, or its values, for a tile. Keys are [channel][token], so that a vector holds one channel of many
// tokens, and values are [token][channel]. At 8 bits, fp32 scales follow as [block][token] for both.
struct KvTile {
  KvType type = KvType::kF16;
  int headDim = 0;
  int tokens = kTileTokens;  // fewer in a page that is smaller than a tile

  constexpr int channels() const { return roundUp(headDim, 16); }
  constexpr int scaleBlocks() const { return type == KvType::kQ8 ? ceilDiv(headDim, kKvBlock) : 0; }
  constexpr int scalesOffset() const { return channels() * tokens * elementBytes(type); }
  constexpr size_t bytes() const { return scalesOffset() + sizeof(float) * scaleBlocks() * tokens; }
};

}  // namespace reprise::cpu
