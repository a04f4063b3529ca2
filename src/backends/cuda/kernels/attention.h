#pragma once

#include "backends/cuda/kernels/rows.h"

// Keys are split at multiples of 128 in absolute position, and the splits merge from left to right. What a query does
// not see weighs exactly zero.
namespace reprise::cuda {

inline constexpr int kSplitKeys = 128;  // and the threads of a block

// One head's part of a page: keys as [16-byte word][token], so that threads with a token each read one run of memory,
// and then values as [token][channel]. At 8 bits, each token's values end in their scales and its keys' scales.
struct HeadLayout {
  static constexpr int kUnit = 16;  // channels are padded with zeros to a multiple of this

  KvType type;
  int dim;
  int pageShift;

  constexpr int paddedDim() const { return (dim + kUnit - 1) / kUnit * kUnit; }
  constexpr int scales() const { return (dim + kKvBlock - 1) / kKvBlock; }
  constexpr int keyBytes() const { return paddedDim() * elementBytes(type) << pageShift; }
  constexpr int valueStride() const {
    return paddedDim() * elementBytes(type) + (type == KvType::kQ8 ? 8 * scales() : 0);
  }
  constexpr int bytes() const { return keyBytes() + (valueStride() << pageShift); }
};

// Where one layer's keys and values are.
struct KvPages {
  HeadLayout head;
  int kvHeads = 0;
  size_t offset = 0;  // in a page
  std::byte* const* pages = nullptr;
  const int* tableStarts = nullptr;  // in `pages`, for each sequence
  // In their place, for an encoder: pages that follow one another, with a token for each row of the step.
  std::byte* scratch = nullptr;
};

// A warp for each 32 channels of a key or a value.
struct StoreKvArgs {
  StepView step;
  KvPages kv;
  View keys;
  View values;
};
Kernel<StoreKvArgs> storeKvKernel();

// A block takes a few queries of one key head, so that they share its reads.
inline constexpr int kDecodeQueries = 4;
inline constexpr int kPrefillQueries = 16;

// The grid's x counts `tileRows`, and its y a key head's queries by `tileHeads`. With `partials`, its z is the split
// and the merge kernel follows, a block for each row and head. Without, each block walks all splits.
struct AttentionArgs {
  StepView step;
  KvPages kv;
  Reach reach;
  View queries;
  View out;
  int heads = 0;
  float scale = 1;
  int tileRows = 0;
  int tileHeads = 0;
  float* partials = nullptr;  // [row][head][split][the channels, the largest score, the sum of weights]
  int splits = 0;

  constexpr int partialFloats() const { return kv.head.dim + 2; }
};
Kernel<AttentionArgs> attentionKernel(KvType type, int queries);
Kernel<AttentionArgs> mergeKernel();

}  // namespace reprise::cuda
