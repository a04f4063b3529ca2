// Picks a token from a row of logits without sorting it. Weights are integers, so no sum depends on its order.
#include "backends/cuda/kernels/pick.h"

#include "backends/cuda/kernels/device.cuh"

namespace reprise::cuda {
namespace {

// The likeliest token's weight. A row of the widest kind, 2^22 tokens, still sums to less than 2^64.
constexpr float kWholeWeight = 0x1p40F;
constexpr int kDigitBits = 8;
constexpr int kBins = 1 << kDigitBits;
constexpr int kIdBits = 24;
constexpr uint64_t kLastId = (uint64_t{1} << kIdBits) - 1;
constexpr int kRankBits = 32 + kIdBits;
constexpr uint64_t kNotFinite = UINT64_MAX;

// The low half carries into the high one, since only atomics of 32 bits are native in shared memory.
struct Bin {
  uint32_t low;
  uint32_t high;
  uint32_t tokens;
};

struct PickMemory {
  Bin bins[kBins];
  uint64_t ofWarps[kPickThreads / kWarp];
  uint32_t digit;
  bool alone;
  uint32_t listed;
  uint64_t list[kMaxPickedLogprobs];
};

// Higher for a likelier token, and among equals for a lower id.
REPRISE_DEVICE uint64_t rankOf(int id, float logit) {
  const auto bits = static_cast<uint32_t>(__float_as_int(logit == 0 ? 0 : logit));
  return uint64_t{bits >> 31 != 0 ? ~bits : bits | 0x80000000} << kIdBits | (kLastId - id);
}

REPRISE_DEVICE int idOf(uint64_t key) { return static_cast<int>(kLastId - (key & kLastId)); }

template <class Combine>
REPRISE_DEVICE uint64_t overBlock(uint64_t value, Combine combine) {
  uint64_t* ofWarps = shared<PickMemory>().ofWarps;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  if (laneId() == 0) ofWarps[warpId()] = value;
  __syncthreads();
  value = ofWarps[0];
  for (int warp = 1; warp < kPickThreads / kWarp; ++warp) value = combine(value, ofWarps[warp]);
  __syncthreads();
  return value;
}

struct Weighed {
  uint64_t key;
  uint64_t weight;  // 0 leaves the token out
};

// All threads of the block call each method together.
class LogitRow {
 public:
  REPRISE_DEVICE LogitRow(const float* logits, int size) : logits_(logits), size_(size) {
    uint64_t own = 0;
    forOwnTokens([&](int id, float logit) {
      own = max(own, magnitudeBits(logit) >= 0x7F800000 ? kNotFinite : rankOf(id, logit));
    });
    best_ = overBlock(own, [](uint64_t a, uint64_t b) { return max(a, b); });
    floor_ = overBlock(own, [](uint64_t a, uint64_t b) { return min(a, b); });
    top_ = finite() ? logits[idOf(best_)] : 0;
  }

  REPRISE_DEVICE bool finite() const { return best_ != kNotFinite; }

  REPRISE_DEVICE int pick(const PickOrder& order) const {
    if (order.temperature == 0) return idOf(best_);
    const float scale = 1 / order.temperature;
    uint64_t leastRank = order.topK > 0 && order.topK < size_ ? rankOfBest(order.topK) : 0;
    uint64_t leastWeight = 0;
    const auto kept = [&](int id, float logit) {
      const uint64_t rank = rankOf(id, logit);
      const uint64_t weight = rank < leastRank ? 0 : weightOf(logit, scale);
      return Weighed{rank, weight < leastWeight ? 0 : weight};
    };
    if (order.topP < 1) {
      const auto total = static_cast<double>(totalOf(kept));
      // All lighter tokens together weigh less than what the nucleus leaves out.
      leastWeight = static_cast<uint64_t>((1.0 - order.topP) * total / (size_ + 1));
      leastRank = max(leastRank, select(static_cast<uint64_t>(order.topP * total), kRankBits, kept));
    }
    leastWeight = max(leastWeight, static_cast<uint64_t>(order.minP * kWholeWeight));
    const uint64_t total = totalOf(kept);
    const uint64_t passed = min(static_cast<uint64_t>(order.share * static_cast<double>(total)), total - 1);
    return idOf(select(passed + 1, kIdBits, [&](int id, float logit) {
      return Weighed{kLastId - id, kept(id, logit).weight};
    }));
  }

  REPRISE_DEVICE void score(int token, int count, Picked& picked) const {
    PickMemory& memory = shared<PickMemory>();
    const uint64_t total = totalOf([&](int /*id*/, float logit) { return Weighed{0, weightOf(logit, 1)}; });
    if (threadId() == 0) memory.listed = 0;
    const uint64_t leastRank = rankOfBest(count);
    forOwnTokens([&](int id, float logit) {
      if (rankOf(id, logit) >= leastRank) memory.list[atomicAdd(&memory.listed, 1U)] = rankOf(id, logit);
    });
    __syncthreads();
    if (threadId() >= count) return;
    const double logTotal = top_ + log(static_cast<double>(total) / kWholeWeight);
    const uint64_t rank = memory.list[threadId()];
    int place = 0;
    for (int other = 0; other < count; ++other) place += memory.list[other] > rank ? 1 : 0;
    picked.likeliest[place] = {idOf(rank), static_cast<float>(logits_[idOf(rank)] - logTotal)};
    if (threadId() == 0) picked.logprob = static_cast<float>(logits_[token] - logTotal);
  }

 private:
  // Loads come in batches, so that their latencies overlap.
  template <class Visit>
  REPRISE_DEVICE void forOwnTokens(Visit visit) const {
    constexpr int kBatch = 2;
    constexpr int kStride = 4 * kPickThreads;
    for (int first = 4 * threadId(); first < size_; first += kBatch * kStride) {
      float4 quads[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * kStride < size_) quads[i] = load<float4>(logits_ + first + i * kStride);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int id = first + i * kStride;
        if (id < size_) visit(id, quads[i].x);
        if (id + 1 < size_) visit(id + 1, quads[i].y);
        if (id + 2 < size_) visit(id + 2, quads[i].z);
        if (id + 3 < size_) visit(id + 3, quads[i].w);
      }
    }
  }

  REPRISE_DEVICE uint64_t weightOf(float logit, float scale) const {
    return static_cast<uint64_t>(expf((logit - top_) * scale) * kWholeWeight);
  }

  template <class Weigh>
  REPRISE_DEVICE uint64_t totalOf(Weigh weigh) const {
    uint64_t own = 0;
    forOwnTokens([&](int id, float logit) { own += weigh(id, logit).weight; });
    return overBlock(own, [](uint64_t a, uint64_t b) { return a + b; });
  }

  // Exactly `count` tokens have this rank or more.
  REPRISE_DEVICE uint64_t rankOfBest(int count) const {
    // Each thread has a token at or above the floor, which spares most others their atomics.
    const uint64_t floor = count <= kPickThreads ? floor_ : 0;
    return max(floor, select(count, kRankBits, [&](int id, float logit) {
                 return Weighed{rankOf(id, logit), rankOf(id, logit) >= floor ? 1U : 0U};
               }));
  }

  // Adds to the bins those tokens whose key starts with `prefix`, by their digit at `shift`.
  template <class Weigh>
  REPRISE_DEVICE void fillBins(uint64_t prefix, int shift, Weigh weigh) const {
    uint32_t digit = 0;
    uint32_t tokens = 0;
    uint64_t sum = 0;
    const auto flush = [&] {
      Bin& bin = shared<PickMemory>().bins[digit];
      const auto low = static_cast<uint32_t>(sum);
      const uint32_t carry = atomicAdd(&bin.low, low) + low < low ? 1 : 0;
      atomicAdd(&bin.high, static_cast<uint32_t>(sum >> 32) + carry);
      atomicAdd(&bin.tokens, tokens);
      sum = tokens = 0;
    };
    forOwnTokens([&](int id, float logit) {
      const Weighed token = weigh(id, logit);
      const uint64_t own = (token.key ^ prefix) >> shift;
      if (token.weight == 0 || own >= kBins) return;
      if (own != digit && tokens > 0) flush();
      digit = static_cast<uint32_t>(own);
      sum += token.weight;
      ++tokens;
    });
    if (tokens > 0) flush();
  }

  // Going down from the highest key, finds the token at which the sum of weights reaches `wanted`, a digit at a time.
  // For ids that gives its key. For ranks it may give a lower number, with no other weighed token between the two.
  template <class Weigh>
  REPRISE_DEVICE uint64_t select(uint64_t wanted, int keyBits, Weigh weigh) const {
    PickMemory& memory = shared<PickMemory>();
    uint64_t prefix = 0;
    for (int shift = keyBits - kDigitBits; shift >= 0; shift -= kDigitBits) {
      if (threadId() < kBins) memory.bins[threadId()] = {};
      __syncthreads();
      fillBins(prefix, shift, weigh);
      __syncthreads();
      if (threadId() == 0) {
        uint32_t digit = kBins - 1;
        for (; digit > 0; --digit) {
          const uint64_t weight = uint64_t{memory.bins[digit].high} << 32 | memory.bins[digit].low;
          if (weight > 0 && weight >= wanted) break;
          wanted -= weight;
        }
        memory.digit = digit;
        memory.alone = memory.bins[digit].tokens == 1;
      }
      __syncthreads();
      prefix |= uint64_t{memory.digit} << shift;
      if (memory.alone && keyBits == kRankBits) break;
    }
    return prefix;
  }

  const float* logits_;
  int size_;
  uint64_t best_;   // rank
  uint64_t floor_;  // the least of the threads' best ranks
  float top_;       // the best logit
};

__global__ void __launch_bounds__(kPickThreads) pickTokens(PickArgs args) {
  const RowOrder own = args.orders[blockId().x];
  Picked& picked = args.picks[own.output];
  const LogitRow row(args.logits + static_cast<size_t>(own.output) * args.stride, args.vocabularySize);
  const int token = row.finite() ? row.pick(own.order) : -1;
  if (threadId() == 0) picked.token = token;
  if (token >= 0 && own.order.logprobs > 0) row.score(token, min(own.order.logprobs, args.vocabularySize), picked);
}

}  // namespace

Kernel<PickArgs> pickKernel() { return kernelOf<PickArgs, pickTokens>(); }

}  // namespace reprise::cuda
