#pragma once

#include "backends/cpu/kernels/rows.h"
#include "base/half.h"

// Attention within one split, and the writing of its state. A query's sums never depend on the queries beside it: what
// it does not see gets a weight of exactly zero.
namespace reprise::cpu::REPRISE_ISA {

template <class Body>
inline void withKvType(KvType type, Body body) {
  if (type == KvType::kF32) body(std::integral_constant<KvType, KvType::kF32>{});
  if (type == KvType::kF16) body(std::integral_constant<KvType, KvType::kF16>{});
  if (type == KvType::kQ8) body(std::integral_constant<KvType, KvType::kQ8>{});
}

// Rounds one head into a tile, with `stride` elements from one channel to the next.
template <KvType Type>
inline void storeHead(const KvTile& tile, const float* head, int token, int first, int stride, std::byte* to) {
  static_assert(kKvBlock == kSliceColumns);
  constexpr int kWidth = elementBytes(Type);
  for (int start = 0; start < tile.headDim; start += kKvBlock) {
    float block[kKvBlock] = {};
    forEachVector(lesser(kKvBlock, tile.headDim - start),
                  [&](Lanes lanes) { lanes.put(block, lanes.of(head + start)); });
    std::byte rounded[kKvBlock * kWidth];
    Ints codes[kVectorsPerBlock];
    if constexpr (Type == KvType::kQ8) {
      store(to + tile.scalesOffset() + (start / kKvBlock * tile.tokens + token) * sizeof(float),
            roundBlock(block, codes));
    }
    for (int v = 0; v < kVectorsPerBlock; ++v) {
      const Floats x = load(block + v * kLanes);
      std::byte* place = rounded + v * kLanes * kWidth;
      if constexpr (Type == KvType::kF32) store(place, x);
      // An infinity would turn a weight of zero into NaN.
      if constexpr (Type == KvType::kF16) storeHalves(place, min(splat(kHalfMax), max(splat(-kHalfMax), x)));
      if constexpr (Type == KvType::kQ8) storeBytes(place, codes[v]);
    }
    for (int run = 0; run < lesser(kKvBlock, tile.channels() - start); run += 16) {
      std::byte* place = to + (first + (start + run) * stride) * kWidth;
      if (stride == 1) {
        std::memcpy(place, rounded + run * kWidth, 16 * kWidth);
        continue;
      }
      REPRISE_UNROLL
      for (int i = 0; i < 16; ++i) std::memcpy(place + i * stride * kWidth, rounded + (run + i) * kWidth, kWidth);
    }
  }
}

[[gnu::flatten]] inline void storeKv(const KvTile& given, const float* key, const float* value, int token,
                                     std::byte* keys, std::byte* values) {
  const KvTile tile = given;
  withKvType(tile.type, [&](auto type) {
    storeHead<type()>(tile, key, token, token, tile.tokens, keys);
    storeHead<type()>(tile, value, token, token * tile.channels(), 1, values);
  });
}

// A few queries against the tokens from `first` to `last`, which are all that any of them sees.
template <KvType Type, int Queries>
struct QueryTile {
  static constexpr int kWidth = elementBytes(Type);
  static constexpr int kVectors = kAttentionVectors;

  const AttendArgs& args;
  const Query* queries;
  Partial* partials;
  int first;
  int last;
  float (&weights)[kTileQueries][kSplitTokens];

  static Floats loadState(const std::byte* from, Floats scale) {
    if constexpr (Type == KvType::kQ8) return toFloats(loadBytes(from)) * scale;
    return Type == KvType::kF16 ? loadHalves(from) : load(from);
  }

  // Only 8-bit state has scales.
  const std::byte* scalesOf(const std::byte* tile, int channel, int token) const {
    return tile + args.tile.scalesOffset() + (channel / kKvBlock * kTileTokens + token % kTileTokens) * sizeof(float);
  }

  template <class Factor>
  static void accumulate(Floats (&sums)[Queries][kVectors], const Floats (&state)[kVectors], Factor factor) {
    REPRISE_UNROLL
    for (int q = 0; q < Queries; ++q) {
      const Floats x = splat(factor(q));
      REPRISE_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[q][v] = fma(state[v], x, sums[q][v]);
    }
  }

  // Scores the tokens of kVectors vectors, and meanwhile fetches their values.
  void score(int start) const {
    int tokens[kVectors];
    const std::byte* keys[kVectors];
    const std::byte* ahead[kVectors];
    REPRISE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      tokens[v] = lesser(start + v * kLanes, last / kLanes * kLanes);
      keys[v] = args.split->keys[tokens[v] / kTileTokens] + tokens[v] % kTileTokens * kWidth;
      ahead[v] = args.split->values[tokens[v] / kTileTokens];
    }
    Floats sums[Queries][kVectors] = {};
    for (int block = 0; block < args.tile.headDim; block += kKvBlock) {
      Floats scales[kVectors] = {};
      REPRISE_UNROLL
      for (int v = 0; v < (Type == KvType::kQ8 ? kVectors : 0); ++v) {
        scales[v] = load(scalesOf(args.split->keys[tokens[v] / kTileTokens], block, tokens[v]));
      }
      const size_t end = lesser(block + kKvBlock, args.tile.headDim);
      for (size_t channel = block; channel < end; ++channel) {
        Floats state[kVectors];
        REPRISE_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          state[v] = loadState(keys[v] + channel * kTileTokens * kWidth, scales[v]);
          if (v * kLanes % kTileTokens == 0) __builtin_prefetch(ahead[v] + channel * kTileTokens * kWidth, 0, 2);
        }
        accumulate(sums, state, [&](int q) { return queries[q].channels[channel]; });
      }
    }
    REPRISE_UNROLL
    for (int q = 0; q < Queries; ++q) {
      REPRISE_UNROLL
      for (int v = 0; v < kVectors; ++v) store(&weights[q][tokens[v]], sums[q][v] * args.scale);
    }
  }

  // Sums kVectors vectors of the values' channels, and meanwhile fetches the next split's keys.
  void sumValues(int start) const {
    const int channels = args.tile.channels();
    int offsets[kVectors];
    REPRISE_UNROLL
    for (int v = 0; v < kVectors; ++v) offsets[v] = lesser(start + v * kLanes, channels - kLanes);
    Floats sums[Queries][kVectors] = {};
    for (size_t token = first; token <= static_cast<size_t>(last);) {
      const std::byte* tile = args.split->values[token / kTileTokens];
      const std::byte* ahead = args.nextSplit->keys[token / kTileTokens];
      size_t row = token % kTileTokens * channels * kWidth;
      for (const size_t end = lesser(last, token | (kTileTokens - 1)); token <= end;
           ++token, row += channels * kWidth) {
        Floats state[kVectors];
        REPRISE_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const Floats scale = Type == KvType::kQ8 ? splat(load<float>(scalesOf(tile, offsets[v], token))) : Floats{};
          state[v] = loadState(tile + row + offsets[v] * kWidth, scale);
          if (v * kLanes * kWidth % 64 == 0) __builtin_prefetch(ahead + row + offsets[v] * kWidth, 0, 2);
        }
        accumulate(sums, state, [&](int q) { return weights[q][token]; });
      }
    }
    REPRISE_UNROLL
    for (int q = 0; q < Queries; ++q) {
      float* values = partials[q * Partial::stride(args.tile)].values();
      REPRISE_UNROLL
      for (int v = 0; v < kVectors; ++v) store(values + offsets[v], sums[q][v]);
    }
  }
};

// Turns one query's scores into exp(score - largest), and zero where it does not see.
[[gnu::flatten, gnu::noinline]] inline void exponentiate(const Query& query, int first, int last, float* scores,
                                                         Partial& partial) {
  const auto masked = [low = query.first, high = query.last](int token, Floats x, float otherwise) {
    const Ints tokens = laneNumbers() + token;
    return ((tokens - low) | (high - tokens)) >= 0 ? x : splat(otherwise);
  };
  const int start = first / kLanes * kLanes;
  Floats peaks = splat(-__FLT_MAX__);
  for (int token = start; token <= last; token += kLanes) {
    peaks = max(peaks, masked(token, load(scores + token), -__FLT_MAX__));
  }
  const float peak = largest(peaks);
  Floats sums{};
  for (int token = start; token <= last; token += kLanes) {
    const Floats weight = masked(token, exp(load(scores + token) - peak), 0);
    store(scores + token, weight);
    sums += weight;
  }
  partial = {peak, total(sums)};
}

template <KvType Type, int Queries>
[[gnu::flatten, gnu::noinline]] void attendTile(const AttendArgs& args, int firstQuery) {
  const Query* queries = args.queries + firstQuery;
  int first = kSplitTokens;
  int last = -1;
  for (int q = 0; q < Queries; ++q) {
    if (queries[q].first > queries[q].last) continue;
    first = lesser(first, queries[q].first);
    last = greater(last, queries[q].last);
  }
  const int stride = Partial::stride(args.tile);
  alignas(64) float weights[kTileQueries][kSplitTokens];
  const QueryTile<Type, Queries> tile{args, queries, args.partials + firstQuery * stride, first, last, weights};
  constexpr int kStep = kAttentionVectors * kLanes;
  for (int token = first / kLanes * kLanes; token <= last; token += kStep) tile.score(token);
  for (int q = 0; q < Queries; ++q) exponentiate(queries[q], first, last, weights[q], tile.partials[q * stride]);
  if (first > last) return;
  for (int channel = 0; channel < args.tile.headDim; channel += kStep) tile.sumValues(channel);
}

inline void attend(const AttendArgs& args) {
  for (int query = 0; query < args.queryCount; query += kTileQueries) {
    withKvType(args.tile.type, [&](auto type) {
      withConstant<kTileQueries>(lesser(kTileQueries, args.queryCount - query),
                                 [&](auto count) { attendTile<decltype(type)::value, count()>(args, query); });
    });
  }
}

}  // namespace reprise::cpu::REPRISE_ISA
