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

// Prefetches some of a split's tiles as kFetchStreams equal streams, at the pace at which others are read.
class TileFetcher {
 public:
  // One for each page of a split, at the usual size. In a page, a head's keys run on into its values and the next head.
  static constexpr int kFetchStreams = 8;

  TileFetcher() = default;
  TileFetcher(const std::byte* const* tiles, int count, size_t tileBytes)
      : tiles_(tiles),
        cuts_(greater(0, __builtin_ctz(kFetchStreams) - __builtin_ctz(count))),
        run_((count << cuts_) / kFetchStreams),
        bytes_(tileBytes >> cuts_),
        offset_(bytes_) {}

  // Fetches `Lines` of each stream. Evenly spread, prefetches keep the most loads in flight.
  template <int Lines>
  [[gnu::always_inline]] void fetch() {
    if (offset_ >= bytes_ && !nextPieces()) return;
    REPRISE_UNROLL
    for (int line = 0; line < Lines; ++line, offset_ += 64) {
      REPRISE_UNROLL
      for (const std::byte* stream : streams_) __builtin_prefetch(stream + offset_, 0, 2);
    }
  }

 private:
  bool nextPieces() {
    if (next_ == run_) return false;
    for (int i = 0, piece = next_; i < kFetchStreams; ++i, piece += run_) {
      streams_[i] = tiles_[piece >> cuts_] + (piece & ((1 << cuts_) - 1)) * bytes_;
    }
    offset_ = 0;
    ++next_;
    return true;
  }

  const std::byte* const* tiles_ = nullptr;
  const std::byte* streams_[kFetchStreams] = {};
  int cuts_ = 0;  // how often a tile is halved, to give each stream as many pieces
  int run_ = 0;   // pieces in a stream
  int next_ = 0;
  size_t bytes_ = 0;  // of a piece
  size_t offset_ = 0;
};

// A few queries against the tokens from `first` to `last`, which are all that any of them sees.
template <KvType Type, int Queries>
struct QueryTile {
  static constexpr int kWidth = elementBytes(Type);
  static constexpr int kVectors = attentionVectors(Queries);
  static constexpr int kStep = kVectors * kLanes;
  static constexpr bool kScaled = Type == KvType::kQ8;
  using Sums = Floats[Queries][kVectors];

  const AttendArgs& args;
  const Query* queries;
  Partial* partials;
  int first;
  int last;
  float (&weights)[kTileQueries][kSplitTokens];

  // Without its scale, at 8 bits.
  static Floats loadState(const std::byte* from) {
    if constexpr (kScaled) return toFloats(loadBytes(from));
    return Type == KvType::kF16 ? loadHalves(from) : load(from);
  }

  Floats scalesOf(const std::byte* tile, int channel, int token) const {
    return load(tile + args.tile.scalesOffset() +
                (channel / kKvBlock * kTileTokens + token % kTileTokens) * sizeof(float));
  }

  // The shorter side of the tile is the inner loop, so that its operands fit the registers that the sums leave.
  static void accumulate(Sums& sums, auto state, auto factor) {
    const auto add = [&](int q, int v) { sums[q][v] = fma(loadState(state(v)), splat(factor(q, v)), sums[q][v]); };
    if constexpr (Queries >= kVectors) return forTile<Queries, kVectors>(add);
    forTile<kVectors, Queries>([&](int v, int q) { add(q, v); });
  }

  // Calls body(i), which reads kStep elements, and fetches as much meanwhile.
  static void forEachFetching(size_t i, size_t end, TileFetcher& fetcher, auto body) {
    constexpr int kRun = kScaled ? 16 : 8;
    constexpr int kLines = ceilDiv(kRun * kStep * kWidth, TileFetcher::kFetchStreams * 64);
    for (; i + kRun <= end; i += kRun) {
      fetcher.fetch<kLines>();
      for (int step = 0; step < kRun; ++step) body(i + step);
    }
    for (; i < end; ++i) body(i);
  }

  // Scores kStep tokens.
  void score(int start, TileFetcher& fetcher) const {
    int tokens[kVectors];
    const std::byte* tiles[kVectors];
    const std::byte* keys[kVectors];
    REPRISE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      tokens[v] = lesser(start + v * kLanes, last / kLanes * kLanes);
      tiles[v] = args.split->keys[tokens[v] / kTileTokens];
      keys[v] = tiles[v] + tokens[v] % kTileTokens * kWidth;
    }
    const int headDim = args.tile.headDim;
    const int blockSize = kScaled ? kKvBlock : headDim;
    Sums scores = {};
    for (int block = 0; block < headDim; block += blockSize) {
      Sums sums = {};
      forEachFetching(block, lesser(block + blockSize, headDim), fetcher, [&](size_t channel) {
        accumulate(
            sums, [&](int v) { return keys[v] + channel * kTileTokens * kWidth; },
            [&](int q, int /*v*/) { return queries[q].channels[channel]; });
      });
      forTile<Queries, kVectors>([&](int q, int v) {
        scores[q][v] = kScaled ? fma(sums[q][v], scalesOf(tiles[v], block, tokens[v]), scores[q][v]) : sums[q][v];
      });
    }
    forTile<Queries, kVectors>([&](int q, int v) { store(&weights[q][tokens[v]], scores[q][v] * args.scale); });
  }

  // Sums kStep of the values' channels. At 8 bits, their scales go into the weights first.
  void sumValues(int start, TileFetcher& fetcher) const {
    constexpr int kBlocks = ceilDiv(kStep, kKvBlock);
    const int channels = args.tile.channels();
    int offsets[kVectors];
    REPRISE_UNROLL
    for (int v = 0; v < kVectors; ++v) offsets[v] = lesser(start + v * kLanes, channels - kLanes);
    alignas(64) float scaled[Queries][kBlocks][kSplitTokens];
    for (int token = first / kLanes * kLanes; kScaled && token <= last; token += kLanes) {
      forTile<Queries, kBlocks>([&](int q, int block) {
        const Floats scales =
            scalesOf(args.split->values[token / kTileTokens], offsets[block * kKvBlock / kLanes], token);
        store(&scaled[q][block][token], load(&weights[q][token]) * scales);
      });
    }
    Sums sums = {};
    for (int token = first, end = 0; token <= last; token = end) {
      const std::byte* row = args.split->values[token / kTileTokens] + token % kTileTokens * channels * kWidth;
      end = lesser(last, token | (kTileTokens - 1)) + 1;
      forEachFetching(token, end, fetcher, [&](size_t t) {
        accumulate(
            sums, [&](int v) { return row + offsets[v] * kWidth; },
            [&](int q, int v) { return kScaled ? scaled[q][v * kLanes / kKvBlock][t] : weights[q][t]; });
        row += channels * kWidth;
      });
    }
    forTile<Queries, kVectors>(
        [&](int q, int v) { store(partials[q * Partial::stride(args.tile)].values() + offsets[v], sums[q][v]); });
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
  // The first queries fetch the values while they score, and the next split's keys while they sum.
  const auto fetcherOf = [&](const auto& tiles) {
    if (firstQuery > 0 || first > last) return TileFetcher();
    return TileFetcher(&tiles[first / kTileTokens], last / kTileTokens + 1 - first / kTileTokens, args.tile.bytes());
  };
  TileFetcher values = fetcherOf(args.split->values);
  for (int token = first / kLanes * kLanes; token <= last; token += tile.kStep) tile.score(token, values);
  for (int q = 0; q < Queries; ++q) exponentiate(queries[q], first, last, weights[q], tile.partials[q * stride]);
  if (first > last) return;
  TileFetcher keys = fetcherOf(args.nextSplit->keys);
  for (int channel = 0; channel < args.tile.headDim; channel += tile.kStep) tile.sumValues(channel, keys);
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
