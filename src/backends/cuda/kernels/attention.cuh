#pragma once

#include "backends/cuda/kernels/kv_pages.cuh"

namespace reprise::cuda {
namespace {

// The positions that a query sees, or that any of some consecutive queries does.
struct Sight {
  int sinks;
  int first;
  int last;

  REPRISE_DEVICE bool sees(int position) const { return position <= last && (position >= first || position < sinks); }
  REPRISE_DEVICE bool seesAny(int begin, int count) const {
    return begin <= last && (begin + count > first || begin < sinks);
  }
  // The first that it looks into, from `split` on, if that is not beyond the last.
  REPRISE_DEVICE int nextSplit(int split) const {
    return split * kSplitKeys < sinks ? split : max(split, first / kSplitKeys);
  }
};

REPRISE_DEVICE Sight sightOf(const AttentionArgs& args, int row) {
  const StepRow& token = args.step.rows[row];
  const Reach& reach = args.reach;
  if (args.kv.scratch != nullptr) return {0, 0, args.step.sequences[token.sequence].rowCount - 1};
  if (reach.cross > 0) return {0, 0, reach.cross - 1};
  return {reach.sinks, reach.window > 0 ? max(0, token.position + 1 - reach.window) : 0, token.position};
}

// A softmax over the splits so far.
struct Merge {
  float largest;
  float total;
  float oldFactor;
  float newFactor;

  static REPRISE_DEVICE Merge empty() { return {-INFINITY, 0, 0, 0}; }

  REPRISE_DEVICE void add(float splitLargest, float splitTotal) {
    const float next = max(largest, splitLargest);
    oldFactor = expf(largest - next);
    newFactor = expf(splitLargest - next);
    largest = next;
    total = blend(total, splitTotal);
  }
  // Before the first split, `old` may be anything.
  REPRISE_DEVICE float blend(float old, float added) const {
    return fmaf(added, newFactor, oldFactor == 0 ? 0 : old * oldFactor);
  }
};

REPRISE_DEVICE float* partialOf(const AttentionArgs& args, int row, int head, int split) {
  return args.partials + ((row * args.heads + head) * args.splits + split) * args.partialFloats();
}

// One block's work on one split: scores with a thread for each key, their softmax with eight lanes for each query, and
// the sum of values with a warp for each 32 keys and a lane for each four channels. Heads go 128 channels at a time.
template <KvType Type, int Queries>
struct AttentionTile {
  static constexpr int kPass = 4 * kWarp;
  static constexpr int kWarps = kSplitKeys / kWarp;
  static constexpr int kTeam = 8;
  static constexpr int kBundle = 4;  // queries whose sums cross the warps together

  struct Query {
    int row;
    int head;
    Sight sight;  // of nothing, where there is no such query
    Merge merge;
  };

  Query queries[Queries];
  const std::byte* values[kSplitKeys];  // null for a key that no query sees, whose page may hold anything
  alignas(16) float channels[Queries][kPass];
  alignas(16) float weights[Queries][kSplitKeys + kTeam];  // padded so that a warp's teams share no bank
  alignas(16) float warpSums[kWarps][kBundle][kPass];

  REPRISE_DEVICE void score(const AttentionArgs& args, const KvToken& token, int position) {
    const HeadLayout& layout = args.kv.head;
    float scores[Queries] = {};
    for (int first = 0; first < layout.dim; first += kPass) {
      if (first > 0) __syncthreads();
      const int own = first + threadId();
#pragma unroll 4
      for (int q = 0; q < Queries; ++q) {
        const bool exists = own < layout.dim && queries[q].sight.last >= 0;
        channels[q][threadId()] =
            exists ? load<float>(args.queries[queries[q].row] + queries[q].head * layout.dim + own) : 0;
      }
      __syncthreads();
      const int count = token.key == nullptr ? 0 : min(kPass, layout.paddedDim() - first);
#pragma unroll(Queries > kDecodeQueries ? 1 : Type == KvType::kF32 ? 2 : 4)
      for (int channel = 0; channel < count; channel += HeadLayout::kUnit) {
        float4 key[4];
        loadKey<Type>(layout, token, first + channel, key);
#pragma unroll
        for (int quad = 0; quad < 4; ++quad) {
#pragma unroll
          for (int q = 0; q < Queries; ++q) {
            scores[q] = addProducts(scores[q], key[quad], reinterpret_cast<const float4*>(&channels[q][channel])[quad]);
          }
        }
      }
    }
#pragma unroll
    for (int q = 0; q < Queries; ++q) {
      weights[q][threadId()] = queries[q].sight.sees(position) ? args.scale * scores[q] : -INFINITY;
    }
    values[threadId()] = token.value;
  }

  REPRISE_DEVICE void weigh(const AttentionArgs& args, int split) {
    static_assert(Queries * kTeam % kWarp == 0);
    if (threadId() >= Queries * kTeam) return;
    Query& query = queries[threadId() / kTeam];
    float* own = weights[threadId() / kTeam] + threadId() % kTeam;
    float largest = -INFINITY;
#pragma unroll
    for (int key = 0; key < kSplitKeys; key += kTeam) largest = max(largest, own[key]);
    largest = maxOfLanes<kTeam>(largest);
    float total = 0;
#pragma unroll 4
    for (int key = 0; key < kSplitKeys; key += kTeam) {
      own[key] = own[key] == -INFINITY ? 0 : expf(own[key] - largest);
      total += own[key];
    }
    total = sumOfLanes<kTeam>(total);
    if (threadId() % kTeam != 0 || !query.sight.seesAny(split * kSplitKeys, kSplitKeys)) return;
    if (args.partials == nullptr) return query.merge.add(largest, total);
    float* tail = partialOf(args, query.row, query.head, split) + args.kv.head.dim;
    tail[0] = largest;
    tail[1] = total;
  }

  REPRISE_DEVICE void sumValues(const HeadLayout& layout, int channel, float4 (&sums)[Queries]) const {
    constexpr int kDepth = Queries > kDecodeQueries ? 4 : 8;
#pragma unroll 1
    for (int first = warpId() * kWarp; first < (warpId() + 1) * kWarp; first += kDepth) {
      uint4 stored[kDepth];
#pragma unroll
      for (int i = 0; i < kDepth; ++i) stored[i] = loadValue<Type>(layout, values[first + i], channel);
#pragma unroll
      for (int i = 0; i < kDepth; i += 4) {
        const float4 x[4] = {unpackValue<Type>(stored[i]), unpackValue<Type>(stored[i + 1]),
                             unpackValue<Type>(stored[i + 2]), unpackValue<Type>(stored[i + 3])};
#pragma unroll
        for (int q = 0; q < Queries; ++q) {
          const float4 w = *reinterpret_cast<const float4*>(&weights[q][first + i]);
          sums[q] = addScaled(addScaled(addScaled(addScaled(sums[q], w.x, x[0]), w.y, x[1]), w.z, x[2]), w.w, x[3]);
        }
      }
    }
  }

  // Without partials, the output itself holds the sum so far. Only this thread touches the channel.
  REPRISE_DEVICE void emit(const AttentionArgs& args, int split, int firstQuery, int channel) const {
#pragma unroll 1
    for (int i = 0; i < kBundle && channel < args.kv.head.dim; ++i) {
      const Query& query = queries[firstQuery + i];
      if (!query.sight.seesAny(split * kSplitKeys, kSplitKeys)) continue;
      float sum = 0;
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) sum += warpSums[warp][i][threadId()];
      if (args.partials != nullptr) {
        partialOf(args, query.row, query.head, split)[channel] = sum;
        continue;
      }
      float& out = args.out[query.row][query.head * args.kv.head.dim + channel];
      sum = query.merge.blend(out, sum);
      out = split == query.sight.last / kSplitKeys ? sum / query.merge.total : sum;
    }
  }

  REPRISE_DEVICE void run(const AttentionArgs& args, const Sight& any, int sequence, int kvHead, int split) {
    const HeadLayout& layout = args.kv.head;
    const int position = split * kSplitKeys + threadId();
    score(args, any.sees(position) ? tokenAt(args.step, args.kv, sequence, position, kvHead) : KvToken{}, position);
    __syncthreads();
    weigh(args, split);
    __syncthreads();
    for (int first = 0; first < layout.dim; first += kPass) {
      float4 sums[Queries] = {};
      if (first + 4 * laneId() < layout.dim && any.seesAny(position - laneId(), kWarp)) {
        sumValues(layout, first + 4 * laneId(), sums);
      }
#pragma unroll
      for (int bundle = 0; bundle < Queries; bundle += kBundle) {
        if (first > 0 || bundle > 0) __syncthreads();
#pragma unroll
        for (int i = 0; i < kBundle; ++i) reinterpret_cast<float4*>(warpSums[warpId()][i])[laneId()] = sums[bundle + i];
        __syncthreads();
        emit(args, split, bundle, first + threadId());
      }
    }
  }
};

template <KvType Type, int Queries>
__global__ void __launch_bounds__(kSplitKeys, 4) attend(const __grid_constant__ AttentionArgs args) {
  using Tile = AttentionTile<Type, Queries>;
  const int group = args.heads / args.kv.kvHeads;
  const int kvHead = blockId().y % args.kv.kvHeads;
  const int inGroup = blockId().y / args.kv.kvHeads * args.tileHeads + threadId() % args.tileHeads;
  const int firstRow = blockId().x * args.tileRows;
  const int endOfTile = min(firstRow + args.tileRows, args.step.counts->rows);
  // A tile's rows may be of several sequences, which take turns.
  for (int row = firstRow, end = 0; row < endOfTile; row = end) {
    const int sequence = args.step.rows[row].sequence;
    end = min(endOfTile, args.step.sequences[sequence].firstRow + args.step.sequences[sequence].rowCount);
    Sight any = sightOf(args, row);
    any.last = sightOf(args, end - 1).last;
    const int endOfSplits = min(any.last / kSplitKeys + 1, args.partials == nullptr ? INT32_MAX : blockId().z + 1);
    int split = any.nextSplit(blockId().z);
    if (split >= endOfSplits) continue;

    auto& tile = shared<Tile>();
    if (row > firstRow) __syncthreads();
    if (threadId() < Queries) {
      const int own = row + threadId() / args.tileHeads;
      const Sight sight = own < end && inGroup < group ? sightOf(args, own) : Sight{0, 0, -1};
      tile.queries[threadId()] = {own, kvHead * group + inGroup, sight, Merge::empty()};
    }
    __syncthreads();
    for (; split < endOfSplits; split = any.nextSplit(split + 1)) tile.run(args, any, sequence, kvHead, split);
  }
}

__global__ void __launch_bounds__(kSplitKeys) mergeSplits(const __grid_constant__ AttentionArgs args) {
  const int row = blockId().x;
  const int head = blockId().y;
  const int dim = args.kv.head.dim;
  if (row >= args.step.counts->rows) return;
  for (int channel = threadId(); channel < dim; channel += kSplitKeys) {
    const Sight sight = sightOf(args, row);
    Merge merge = Merge::empty();
    float sum = 0;
    const auto addSplits = [&](int first, int end) {
#pragma unroll 4
      for (int split = first; split < end; ++split) {
        const float* partial = partialOf(args, row, head, split);
        merge.add(load<float>(partial + dim), load<float>(partial + dim + 1));
        sum = merge.blend(sum, load<float>(partial + channel));
      }
    };
    const int firstOfWindow = sight.first / kSplitKeys;
    addSplits(0, min(firstOfWindow, (sight.sinks + kSplitKeys - 1) / kSplitKeys));
    addSplits(firstOfWindow, sight.last / kSplitKeys + 1);
    args.out[row][head * dim + channel] = sum / merge.total;
  }
}

}  // namespace
}  // namespace reprise::cuda
