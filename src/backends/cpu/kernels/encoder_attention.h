#pragma once

#include "backends/cpu/kernels/vector.h"

// Attention of many queries to the same keys. Each query has a lane to itself, so that the softmax needs no mask and no
// sum across lanes, keys are read as they are, and no query's bits depend on its neighbours.
namespace reprise::cpu::REPRISE_ISA {

constexpr int kQueryVectors = attentionVectors(kTileQueries);
// A float for each query of a block.
using QueryLanes = Floats[kQueryVectors];
constexpr int kQueryLanes = kQueryVectors * kLanes;
static_assert(kQueryLanes <= kEncoderQueries);

// sums[i] += factors[i * across + k * along] * lines[k], for k up to `depth`.
template <int Count>
inline void addProducts(QueryLanes (&sums)[Count], const float* factors, size_t across, size_t along,
                        const QueryLanes* lines, int depth) {
  for (const QueryLanes* end = lines + depth; lines < end; ++lines, factors += along) {
    REPRISE_UNROLL
    for (int i = 0; i < Count; ++i) {
      const Floats factor = splat(factors[i * across]);
      REPRISE_UNROLL
      for (int v = 0; v < kQueryVectors; ++v) sums[i][v] = fma((*lines)[v], factor, sums[i][v]);
    }
  }
}

// The softmax so far, of a block of queries over the keys that have gone by.
struct RunningSoftmax {
  QueryLanes peaks;
  QueryLanes totals;
  QueryLanes fades;  // what the last keys did to the weight of those before them

  // Turns the next keys' scores into weights.
  void add(QueryLanes* scores, int keys) {
    REPRISE_UNROLL
    for (int v = 0; v < kQueryVectors; ++v) fades[v] = peaks[v];
    for (int key = 0; key < keys; ++key) {
      REPRISE_UNROLL
      for (int v = 0; v < kQueryVectors; ++v) peaks[v] = max(peaks[v], scores[key][v]);
    }
    REPRISE_UNROLL
    for (int v = 0; v < kQueryVectors; ++v) {
      fades[v] = exp(fades[v] - peaks[v]);
      totals[v] *= fades[v];
    }
    for (int key = 0; key < keys; ++key) {
      REPRISE_UNROLL
      for (int v = 0; v < kQueryVectors; ++v) totals[v] += scores[key][v] = exp(scores[key][v] - peaks[v]);
    }
  }
};

// out[i] = out[i] * fades + the products of addProducts, for i up to `count`. Without `fades`, out[i] starts at zero.
template <bool Fading>
[[gnu::flatten, gnu::noinline]] void multiplyLanes(const float* factors, size_t across, size_t along,
                                                   const QueryLanes* lines, int depth, const Floats* fades,
                                                   QueryLanes* out, int count) {
  for (int first = 0; first < count; first += kTileQueries) {
    withConstant<kTileQueries>(lesser(kTileQueries, count - first), [&](auto size) {
      constexpr int kCount = size();
      QueryLanes sums[kCount];
      REPRISE_UNROLL
      for (int i = 0; i < kCount; ++i) {
        REPRISE_UNROLL
        for (int v = 0; v < kQueryVectors; ++v) sums[i][v] = Fading ? out[first + i][v] * fades[v] : Floats{};
      }
      addProducts(sums, factors + first * across, across, along, lines, depth);
      REPRISE_UNROLL
      for (int i = 0; i < kCount; ++i) {
        REPRISE_UNROLL
        for (int v = 0; v < kQueryVectors; ++v) out[first + i][v] = sums[i][v];
      }
    });
  }
}

// For up to kQueryLanes queries, from `first` on.
[[gnu::flatten]] inline void attendLanes(const EncoderAttendArgs& args, int first) {
  constexpr int kKeys = 60;  // whose scores stay in the first-level cache; every set's tile divides it
  const int dim = args.headDim;
  const int count = lesser(kQueryLanes, args.queryCount - first);
  auto* queries = reinterpret_cast<QueryLanes*>(args.scratch);
  QueryLanes* sums = queries + dim;
  for (int query = 0; query < kQueryLanes; ++query) {
    const float* row = args.queries + (first + lesser(query, count - 1)) * args.stride;
    for (int channel = 0; channel < dim; ++channel)
      args.scratch[channel * kQueryLanes + query] = row[channel] * args.scale;
  }
  std::memset(sums, 0, dim * sizeof(QueryLanes));
  RunningSoftmax softmax{};
  for (Floats& peak : softmax.peaks) peak = splat(-__FLT_MAX__);

  for (int key = 0; key < args.keyCount; key += kKeys) {
    const int keys = lesser(kKeys, args.keyCount - key);
    const size_t offset = static_cast<size_t>(key) * dim;
    QueryLanes scores[kKeys];
    multiplyLanes<false>(args.keys + offset, dim, 1, queries, dim, nullptr, scores, keys);
    softmax.add(scores, keys);
    multiplyLanes<true>(args.values + offset, 1, dim, scores, keys, softmax.fades, sums, dim);
  }

  for (int channel = 0; channel < dim; ++channel) {
    REPRISE_UNROLL
    for (int v = 0; v < kQueryVectors; ++v) sums[channel][v] /= softmax.totals[v];
  }
  for (int query = 0; query < count; ++query) {
    float* row = args.out + (first + query) * args.stride;
    for (int channel = 0; channel < dim; ++channel) row[channel] = args.scratch[(dim + channel) * kQueryLanes + query];
  }
}

inline void attendToAll(const EncoderAttendArgs& args) {
  for (int first = 0; first < args.queryCount; first += kQueryLanes) attendLanes(args, first);
}

}  // namespace reprise::cpu::REPRISE_ISA
