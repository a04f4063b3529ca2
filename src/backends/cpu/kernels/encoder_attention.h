#pragma once

#include "backends/cpu/kernels/vector.h"

// Attention of many queries to the same keys. Each query has a lane to itself, so that the softmax needs no mask and no
// sum across lanes, keys are read as they are, and no query's bits depend on its neighbours.
namespace reprise::cpu::REPRISE_ISA {

constexpr int kQueryVectors = attentionVectors(kTileQueries);
// A float for each query of a block.
using QueryLanes = Floats[kQueryVectors];
constexpr int kQueryLanes = kQueryVectors * kLanes;
static_assert(kEncoderQueries % kQueryLanes == 0);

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

// Floats that are wanted soon. They are fetched a few at a time, between the products, since a burst would stall.
struct Upcoming {
  const float* next;
  const float* end;
  int linesAtOnce;

  [[gnu::always_inline]] void fetchSome() {
    constexpr int kLine = 64 / sizeof(float);
    for (int line = 0; line < linesAtOnce && end - next >= kLine; ++line, next += kLine) __builtin_prefetch(next, 0, 2);
  }
};

// out[i] = out[i] * fades + the products of addProducts, for i up to `count`. Without `fades`, out[i] starts at zero.
template <bool Fading>
[[gnu::flatten, gnu::noinline]] void multiplyLanes(const float* factors, size_t across, size_t along,
                                                   const QueryLanes* lines, int depth, const Floats* fades,
                                                   QueryLanes* out, int count, Upcoming& upcoming) {
  for (int first = 0; first < count; first += kTileQueries) {
    upcoming.fetchSome();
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

// Up to kQueryLanes queries, from `first` on, and what they have gathered so far.
struct QueryGroup {
  QueryLanes* queries;  // these two have an entry for each channel
  QueryLanes* sums;
  RunningSoftmax softmax;

  void start(const EncoderAttendArgs& args, int first) {
    const int dim = args.headDim;
    float* scratch = args.scratch + 2 * dim * first;
    queries = reinterpret_cast<QueryLanes*>(scratch);
    sums = queries + dim;
    for (int query = 0; query < kQueryLanes; ++query) {
      const float* row = args.queries + lesser(first + query, args.queryCount - 1) * args.stride;
      for (int channel = 0; channel < dim; ++channel)
        scratch[channel * kQueryLanes + query] = row[channel] * args.scale;
    }
    std::memset(sums, 0, dim * sizeof(QueryLanes));
    softmax = {};
    for (Floats& peak : softmax.peaks) peak = splat(-__FLT_MAX__);
  }

  void finish(const EncoderAttendArgs& args, int first) const {
    const int dim = args.headDim;
    for (int channel = 0; channel < dim; ++channel) {
      REPRISE_UNROLL
      for (int v = 0; v < kQueryVectors; ++v) sums[channel][v] /= softmax.totals[v];
    }
    const float* means = args.scratch + 2 * dim * first + dim * kQueryLanes;
    for (int query = 0; query < lesser(kQueryLanes, args.queryCount - first); ++query) {
      float* row = args.out + (first + query) * args.stride;
      for (int channel = 0; channel < dim; ++channel) row[channel] = means[channel * kQueryLanes + query];
    }
  }
};

// A video's keys and values outgrow every cache. So all groups take each run of them in turn, while the next arrives.
[[gnu::flatten]] inline void attendToAll(const EncoderAttendArgs& args) {
  constexpr int kKeys = 60;  // whose scores stay in the first-level cache; every set's tile divides it
  const int dim = args.headDim;
  const int count = (args.queryCount + kQueryLanes - 1) / kQueryLanes;
  QueryGroup groups[kEncoderQueries / kQueryLanes];
  for (int group = 0; group < count; ++group) groups[group].start(args, group * kQueryLanes);

  for (int key = 0; key < args.keyCount; key += kKeys) {
    const int keys = lesser(kKeys, args.keyCount - key);
    const size_t offset = static_cast<size_t>(key) * dim;
    const size_t next = offset + static_cast<size_t>(keys) * dim;
    const size_t end = static_cast<size_t>(lesser(key + 2 * kKeys, args.keyCount)) * dim;
    // A tile's share, of the lines of 16 floats.
    Upcoming nextKeys{args.keys + next, args.keys + end, dim * kTileQueries / 16 / count + 1};
    Upcoming nextValues{args.values + next, args.values + end, kKeys * kTileQueries / 16 / count + 1};
    for (QueryGroup* group = groups; group < groups + count; ++group) {
      QueryLanes scores[kKeys];
      multiplyLanes<false>(args.keys + offset, dim, 1, group->queries, dim, nullptr, scores, keys, nextKeys);
      group->softmax.add(scores, keys);
      multiplyLanes<true>(args.values + offset, 1, dim, scores, keys, group->softmax.fades, group->sums, dim,
                          nextValues);
    }
  }
  for (int group = 0; group < count; ++group) groups[group].finish(args, group * kQueryLanes);
}

}  // namespace reprise::cpu::REPRISE_ISA
