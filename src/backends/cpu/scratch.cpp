#include "backends/cpu/scratch.h"

#include <algorithm>

#include "backends/cpu/packed_adapters.h"

namespace reprise::cpu {
namespace {

// The largest of each size among a Program's ops.
struct Extents {
  size_t normedWidth = 0;
  size_t inputWidth = 0;
  size_t blockQueries = 0;
  size_t partialsPerQuery = 0;
  size_t partialsPerRow = 0;
  size_t tileBytes = 0;
  size_t sinkSplits = 0;
  size_t splits = 0;
  size_t encoderWidth = 0;
  size_t encoderHeadDim = 0;
  size_t experts = 0;
  size_t chosen = 0;
  size_t expertWidth = 0;
  size_t expertHidden = 0;
  bool unpacks = false;
};

Extents extentsOf(const Program& program, const StepLimits& limits) {
  Extents most;
  const auto raise = [](size_t& extent, size_t value) { extent = std::max(extent, value); };
  most.unpacks = std::ranges::any_of(program.weights, unpacks, &Weight::type);
  for (const Op& op : program.ops) {
    if (const auto* linear = std::get_if<LinearOp>(&op)) {
      raise(most.inputWidth, program[linear->in].width);
      if (linear->norm) raise(most.normedWidth, program[linear->in].width);
    } else if (const auto* attention = std::get_if<AttentionOp>(&op)) {
      const AttentionState& state = program[attention->state];
      const KvTile tile{limits.kv, state.headDim};
      const int heads = program[attention->queries].width / state.headDim;
      raise(most.blockQueries, std::max(kBlockQueries, heads / state.kvHeads));
      raise(most.partialsPerQuery, Partial::stride(tile));
      raise(most.partialsPerRow, static_cast<size_t>(heads) * Partial::stride(tile));
      raise(most.tileBytes, tile.bytes());
      raise(most.sinkSplits, ceilDiv(state.reach.sinks, kSplitTokens));
      raise(most.splits, state.reach.lastSeen(limits.context - 1) / kSplitTokens + 1);
    } else if (const auto* encoder = std::get_if<EncoderAttentionOp>(&op)) {
      raise(most.encoderWidth, program[encoder->out].width);
      raise(most.encoderHeadDim, encoder->headDim);
    } else if (const auto* experts = std::get_if<ExpertsOp>(&op)) {
      raise(most.experts, experts->experts.size());
      raise(most.chosen, experts->chosen);
      raise(most.expertWidth, program[experts->in].width);
      raise(most.expertHidden, program[experts->experts.front().up].source.rows());
    }
  }
  return most;
}

}  // namespace

Scratch::Scratch(const Program& program, const StepLimits& limits, int threadCount, std::byte* memory)
    : threads(threadCount) {
  const Extents most = extentsOf(program, limits);
  const size_t frameBytes = frameScratchBytes(program);
  const Carver take{memory, bytes};
  const auto takeInput = [&](InputScratch& scratch, size_t rows) {
    take(scratch.floats, rows * most.normedWidth);
    take(scratch.blocks, rows * (most.inputWidth / kSliceColumns));
  };

  for (ThreadScratch& thread : threads) {
    takeInput(thread.input, kPrivateRows);
    take(thread.products, kProductFloats);
    take(thread.gateProducts, kProductFloats);
    take(thread.unpacked, most.unpacks && (limits.maxRows >= kUnpackingRows || frameBytes > 0) ? kUnpackedBytes : 0);
    take(thread.queries, most.blockQueries);
    take(thread.splitPartials, most.blockQueries * most.partialsPerQuery);
    take(thread.mergedPartials, most.blockQueries * most.partialsPerQuery);
    take(thread.gatheredTiles, limits.pageSize < kTileTokens ? most.tileBytes * 2 * kSplitTiles : 0);
    take(thread.encoderLanes, 2 * most.encoderHeadDim * kEncoderQueries);
    take(thread.expertShares, 2 * most.experts);
    take(thread.frames, frameBytes);
  }
  takeInput(input, limits.maxRows);
  reduced.width = PackedAdapters::reducedWidth(program);
  take(reduced.floats, limits.maxRows * reduced.width);
  take(reduced.blocks, limits.maxRows * reduced.width / kPanelChannels);

  const size_t slots = limits.maxRows * most.chosen;
  take(experts.choiceExperts, slots);
  take(experts.choiceWeights, slots);
  take(experts.choiceSlots, slots);
  take(experts.slotChoices, slots);
  take(experts.firstSlots, most.experts + 1);
  // One expert may get every row.
  const size_t wave = std::min<size_t>(slots, std::max(limits.maxRows, kWaveSlots * threadCount));
  experts.waveSlots = static_cast<int>(wave);
  take(experts.wide, wave * most.expertWidth);
  take(experts.hidden, wave * most.expertHidden);
  take(experts.blocks, wave * (std::max(most.expertWidth, most.expertHidden) / kSliceColumns));

  take(spreadPartials, most.partialsPerRow * kSpreadRows * (most.sinkSplits + most.splits));
  take(encoderKeys, limits.maxRows * most.encoderWidth);
  take(encoderValues, limits.maxRows * most.encoderWidth);
}

}  // namespace reprise::cpu
