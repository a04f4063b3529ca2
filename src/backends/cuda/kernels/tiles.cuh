#pragma once

#include "backends/cuda/kernels/product.cuh"

// Products for prefill, which arithmetic bounds. A block takes 128 channels of 64 rows, and a warp 32 of 32. Columns
// pass through two stages of shared memory: while one is multiplied, the next is on its way into registers.
namespace reprise::cuda {
namespace {

constexpr int kTileChannels = kTilePanels * kPanelChannels;
constexpr int kWarpSide = 32;
constexpr int kThreadSums = kWarpSide * kWarpSide / kWarp;

// Where the tile has fewer channels or rows than it could, threads fetch the last ones again.
struct Tile {
  const LinearArgs& args;
  RowRun run;
  const std::byte* panel;  // that holds the channel which this thread fetches
  int slices;

  static REPRISE_DEVICE int fetchedChannel() { return threadId() % kTileChannels; }
  static REPRISE_DEVICE int warpChannel() { return warpId() % (kTileChannels / kWarpSide) * kWarpSide; }
  static REPRISE_DEVICE int warpRow() { return warpId() / (kTileChannels / kWarpSide) * kWarpSide; }
  REPRISE_DEVICE int inputRow(int row) const { return run.first + min(row, run.count - 1); }
};

// A thread's sums. Totals change only where a segment ends, so some wait in shared memory, which leaves registers for
// a second block on each multiprocessor.
template <int ParkedQuads>
struct TileSums {
  static constexpr int kParked = 4 * ParkedQuads;
  using Parking = float4[ParkedQuads][kLinearThreads];

  Parking& parking;
  float segment[kThreadSums] = {};
  float total[kThreadSums] = {};
  int slicesInSegment = 0;

  REPRISE_DEVICE explicit TileSums(Parking& memory) : parking(memory) { park(); }

  REPRISE_DEVICE void park() {
#pragma unroll
    for (int i = 0; i < kParked; i += 4)
      parking[i / 4][threadId()] = {total[i], total[i + 1], total[i + 2], total[i + 3]};
  }

  REPRISE_DEVICE void unpark() {
#pragma unroll
    for (int i = 0; i < kParked; i += 4) {
      const float4 quad = parking[i / 4][threadId()];
      total[i] = quad.x;
      total[i + 1] = quad.y;
      total[i + 2] = quad.z;
      total[i + 3] = quad.w;
    }
  }

  REPRISE_DEVICE void endSlice(int slice, int slices) {
    if (++slicesInSegment < slicesPerSegment(slices) && slice + 1 < slices) return;
    slicesInSegment = 0;
    unpark();
#pragma unroll
    for (int i = 0; i < kThreadSums; ++i) {
      total[i] += segment[i];
      segment[i] = 0;
    }
    park();
  }
};

template <DType Type, bool Halved = formatOf(Type).halved, bool HasMin = formatOf(Type).hasMin>
struct TensorCores {
  using Sums = TileSums<Halved && HasMin ? 2 : 4>;
  // Unpacking any type takes more registers than two blocks leave.
  static constexpr int kBlocksPerMultiprocessor = Type == kAnyQuantized ? 1 : 2;
  static constexpr int kSlices = kLinearThreads / kTileChannels;
  static constexpr int kGroups = Halved ? 2 : 1;

  struct Stage {
    uint4 weights[kSlices][2][kTileChannels];  // each half of a slice on its own, which no bank conflicts with
    InputCodes inputs[kSlices][kTileRows];
    float weightScales[kSlices][kGroups][kTileChannels];
    float weightMins[kSlices][kGroups][HasMin ? kTileChannels : 1];
    float inputScales[kSlices][kTileRows];
    float inputSums[kSlices][kGroups][HasMin ? kTileRows : 1];
  };

  // A thread fetches a channel's slice and half a row's.
  struct Fetched {
    StoredSlice weights;
    uint4 codes;
    uint2 scale;
  };
  static REPRISE_DEVICE int fetchedSlice() { return threadId() / kTileChannels; }
  static REPRISE_DEVICE int fetchedRow() { return threadId() % kTileChannels / 2; }

  static REPRISE_DEVICE int stages(int slices) { return (slices + kSlices - 1) / kSlices; }

  static REPRISE_DEVICE Fetched fetch(const Tile& tile, int stage) {
    const int slice = min(stage * kSlices + fetchedSlice(), tile.slices - 1);
    const int input = tile.inputRow(fetchedRow()) * tile.slices + slice;
    return {loadSlice(formatFor<Type>(tile.args), tile.panel, tile.slices, slice, threadId() % kPanelChannels),
            load<uint4>(tile.args.prepared.codes[input].words + threadId() % 2 * 4),
            load<uint2>(tile.args.prepared.scales + input)};
  }

  static REPRISE_DEVICE void stash(const Tile& tile, const Fetched& fetched, Stage& stage) {
    const int slice = fetchedSlice();
    const int channel = Tile::fetchedChannel();
    const InputScale scale = scaleFrom(fetched.scale);
    Slice weights = unpack(formatFor<Type>(tile.args), fetched.weights);
    centre(formatFor<Type>(tile.args), weights);
    stage.weights[slice][0][channel] = {weights.codes[0], weights.codes[1], weights.codes[2], weights.codes[3]};
    stage.weights[slice][1][channel] = {weights.codes[4], weights.codes[5], weights.codes[6], weights.codes[7]};
    reinterpret_cast<uint4*>(&stage.inputs[slice][fetchedRow()])[threadId() % 2] = fetched.codes;
    const bool ownsRow = threadId() % 2 == 0;
    if (ownsRow) stage.inputScales[slice][fetchedRow()] = scale.scale;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      stage.weightScales[slice][group][channel] = weights.scale[group];
      if (HasMin) stage.weightMins[slice][group][channel] = weights.min[group];
      if (HasMin && ownsRow) stage.inputSums[slice][group][fetchedRow()] = negatedSumOf(scale, Halved, group);
    }
  }

  // Sum 8 * a + 4 * b + c is element c of the fragment of rows 8 * a and channels 16 * b.
  static REPRISE_DEVICE int channelOf(int sum) { return Tile::warpChannel() + sum % 8 / 2 * 8 + laneId() / 4; }
  static REPRISE_DEVICE int rowOf(int sum) { return Tile::warpRow() + sum / 8 * 8 + laneId() % 4 * 2 + sum % 2; }

  static REPRISE_DEVICE void multiplySlice(const Stage& stage, int slice, float (&sums)[kThreadSums]) {
    uint32_t panels[2][4];
    const uint4* own =
        &stage.weights[slice][laneId() / kPanelChannels][Tile::warpChannel() + laneId() % kPanelChannels];
    loadMatrices(panels[0], own);
    loadMatrices(panels[1], own + kPanelChannels);
#pragma unroll
    for (int first = 0; first < kThreadSums; first += 4) {
      // No data depends on it. It keeps the compiler from starting all rows' products at once, which would spill.
      if (first > 0 && first % 8 == 0) __syncwarp();
      const auto& a = panels[first / 4 % 2];
      const InputCodes& codes = stage.inputs[slice][Tile::warpRow() + first / 8 * 8 + laneId() / 4];
      const uint2 b = reinterpret_cast<const uint2*>(codes.words)[laneId() % 4];
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        int dots[4];
        if constexpr (Halved) {
          mma16(dots, {a[2 * group], a[2 * group + 1]}, group == 0 ? b.x : b.y, kBiasBits);
        } else {
          mma32(dots, a, {b.x, b.y}, kBiasBits);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int channel = channelOf(first + i);
          const int row = rowOf(first + i);
          float& sum = sums[first + i];
          sum = addGroup(sum, dots[i], stage.weightScales[slice][group][channel], stage.inputScales[slice][row]);
          if (HasMin) sum = fmaf(stage.weightMins[slice][group][channel], stage.inputSums[slice][group][row], sum);
        }
      }
    }
  }

  static REPRISE_DEVICE void multiply(const Tile& tile, const Stage& stage, int index, Sums& sums) {
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      if (slice > 0 && index * kSlices + slice >= tile.slices) break;
      multiplySlice(stage, slice, sums.segment);
      sums.endSlice(index * kSlices + slice, tile.slices);
    }
  }
};

// Tensor cores would round the inputs, and could not follow the vector kernels' order.
struct FloatCores {
  using Sums = TileSums<4>;
  static constexpr int kBlocksPerMultiprocessor = 2;
  static constexpr int kColumns = kLinearThreads / kTileChannels * kOctetColumns;
  static constexpr int kStagesPerSlice = kSliceColumns / kColumns;

  struct alignas(16) Stage {
    float weights[kColumns][kTileChannels];
    float inputs[kColumns][kTileRows];
  };

  struct Fetched {
    StoredOctet weights;
    float4 inputs;
  };

  static REPRISE_DEVICE int stages(int slices) { return slices * kStagesPerSlice; }

  static REPRISE_DEVICE Fetched fetch(const Tile& tile, int stage) {
    const int octet = stage * (kColumns / kOctetColumns) + threadId() / kTileChannels;
    const float* row = tile.args.prepared.floats[tile.inputRow(threadId() % kTileRows)];
    return {loadOctet(tile.args.format.type, tile.panel, octet, threadId() % kPanelChannels),
            load<float4>(row + stage * kColumns + threadId() / kTileRows * 4)};
  }

  static REPRISE_DEVICE void stashDown(float4 x, float* to, int stride) {
    to[0] = x.x;
    to[stride] = x.y;
    to[2 * stride] = x.z;
    to[3 * stride] = x.w;
  }

  static REPRISE_DEVICE void stash(const Tile& tile, const Fetched& fetched, Stage& stage) {
    const Octet weights = unpack(tile.args.format.type, fetched.weights);
    const int column = threadId() / kTileChannels * kOctetColumns;
    stashDown(weights.low, &stage.weights[column][Tile::fetchedChannel()], kTileChannels);
    stashDown(weights.high, &stage.weights[column + 4][Tile::fetchedChannel()], kTileChannels);
    stashDown(fetched.inputs, &stage.inputs[threadId() / kTileRows * 4][threadId() % kTileRows], kTileRows);
  }

  // A thread has eight channels of four rows.
  static REPRISE_DEVICE int channelOf(int sum) { return Tile::warpChannel() + laneId() % 4 * 8 + sum % 8; }
  static REPRISE_DEVICE int rowOf(int sum) { return Tile::warpRow() + laneId() / 4 * 4 + sum / 8; }

  static REPRISE_DEVICE void multiply(const Tile& tile, const Stage& stage, int index, Sums& sums) {
#pragma unroll 4
    for (int column = 0; column < kColumns; ++column) {
      const auto* weights = reinterpret_cast<const float4*>(&stage.weights[column][channelOf(0)]);
      const float4 low = weights[0];
      const float4 high = weights[1];
      const float4 inputs = *reinterpret_cast<const float4*>(&stage.inputs[column][rowOf(0)]);
      const float w[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
      const float x[4] = {inputs.x, inputs.y, inputs.z, inputs.w};
#pragma unroll
      for (int row = 0; row < 4; ++row) {
#pragma unroll
        for (int i = 0; i < 8; ++i) sums.segment[8 * row + i] = fmaf(w[i], x[row], sums.segment[8 * row + i]);
      }
    }
    if (index % kStagesPerSlice == kStagesPerSlice - 1) sums.endSlice(index / kStagesPerSlice, tile.slices);
  }
};

// What a block has to do. With a gate, the second half of the tile's channels are the gate's.
struct TileTask {
  RowRun run;
  int index = blockId().y;
  const ProjectionArgs& projection;
  int width;

  REPRISE_DEVICE explicit TileTask(const LinearArgs& args)
      : run(runOf(args, Product::kTiles)),
        projection(projectionOf(args, Product::kTiles, index)),
        width(projection.gate.exists() ? kTileChannels / 2 : kTileChannels) {}

  // Within the projection.
  REPRISE_DEVICE int channelOf(int inTile) const { return index * width + (inTile & (width - 1)); }
};

using TileProducts = float[kTileRows][kTileChannels + 4];  // padded so that a fragment's rows share no bank

// A call, so that the main loop need keep nothing for it in registers.
__attribute__((noinline)) __device__ void finishTile(const LinearArgs& args, const TileProducts& products) {
  const TileTask task(args);
  const int channel = threadId() & (task.width - 1);
#pragma unroll 1
  for (int row = threadId() / task.width; row < task.run.count; row += kLinearThreads / task.width) {
    finish(args, task.projection, task.run.first + row, task.channelOf(channel), products[row][channel],
           products[row][(task.width + channel) % kTileChannels]);
  }
}

template <class Cores>
union TileMemory {
  struct {
    typename Cores::Stage stages[2];
    typename Cores::Sums::Parking parking;
  } loop;
  TileProducts products;
};

template <class Cores>
__global__ void __launch_bounds__(kLinearThreads, Cores::kBlocksPerMultiprocessor)
    multiplyTiles(const __grid_constant__ LinearArgs args) {
  const TileTask task(args);
  if (task.run.count <= 0) return;
  const ProjectionArgs& projection = task.projection;
  const int slices = slicesOf(args.raw.columns);
  const int panel = min(task.channelOf(threadId()) / kPanelChannels, projection.panels() - 1);
  const std::byte* weights =
      weightsOf(Tile::fetchedChannel() < task.width ? projection.map : projection.gate, task.run);
  const Tile tile{args, task.run, weights + panel * args.format.panelBytes(slices), slices};
  const bool works = Tile::warpRow() < task.run.count && task.channelOf(Tile::warpChannel()) < projection.channels;

  auto& memory = shared<TileMemory<Cores>>();
  typename Cores::Sums sums(memory.loop.parking);
  typename Cores::Fetched fetched = Cores::fetch(tile, 0);
  for (int stage = 0; stage < Cores::stages(slices); ++stage) {
    Cores::stash(tile, fetched, memory.loop.stages[stage % 2]);
    __syncthreads();
    if (stage + 1 < Cores::stages(slices)) fetched = Cores::fetch(tile, stage + 1);
    if (works) Cores::multiply(tile, memory.loop.stages[stage % 2], stage, sums);
  }
  sums.unpark();

  // Through shared memory, a gate meets its map and each row is written in one run.
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kThreadSums; ++i) memory.products[Cores::rowOf(i)][Cores::channelOf(i)] = sums.total[i];
  __syncthreads();
  finishTile(args, memory.products);
}

}  // namespace
}  // namespace reprise::cuda
