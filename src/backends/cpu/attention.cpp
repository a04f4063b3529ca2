#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>

#include "backends/cpu/worker.h"

// Each split of keys is attended to on its own, and the splits are merged from left to right. So it makes no difference
// to the bits which thread took which split. Sinks that the window has left are splits of their own, and come first.
namespace reprise::cpu {
namespace {

// Copies a small page's tile into a full one, at `token`.
void gatherTile(const KvTile& small, States::Place from, int token, const KvTile& full, States::Place to) {
  const auto copyLines = [&](const std::byte* source, std::byte* target, int lines, size_t width) {
    for (int line = 0; line < lines; ++line) {
      std::memcpy(target + (line * full.tokens + token) * width, source + line * small.tokens * width,
                  small.tokens * width);
    }
  };
  const size_t width = elementBytes(small.type);
  copyLines(from.keys, to.keys, small.headDim, width);
  copyLines(from.values, to.values, 1, small.channels() * width);
  copyLines(from.keys + small.scalesOffset(), to.keys + full.scalesOffset(), small.scaleBlocks(), sizeof(float));
  copyLines(from.values + small.scalesOffset(), to.values + full.scalesOffset(), small.scaleBlocks(), sizeof(float));
}

// The queries of some consecutive rows of one sequence, in the heads that share one head of keys.
class QueryBlock {
 public:
  QueryBlock(const Worker& worker, const AttentionOp& op, int kvHead, Range rows)
      : worker_(worker),
        op_(op),
        state_(worker.program[op.state]),
        tile_{worker.limits.kv, state_.headDim},
        kvHead_(kvHead),
        group_(groupSize(worker, op)),
        rows_(rows) {}

  static int groupSize(const Worker& worker, const AttentionOp& op) {
    const AttentionState& state = worker.program[op.state];
    return worker.widthOf(op.queries) / (state.headDim * state.kvHeads);
  }

  // Splits are numbered from 0 for each block: those of the sinks, and then those of the window.
  int splitCount() const { return sinkSplits() + lastSeenBy(rows_.end - 1) / kSplitTokens + 1 - firstWindowSplit(); }
  // How many Partials one row fills in one split.
  int partialsPerRow() const { return group_ * Partial::stride(tile_); }

  // How much work a split is, in tiles.
  int cost(int split) const {
    const Range seen = seenBy(rows_, split);
    return 1 + ceilDiv(std::max(seen.end - seen.begin, 0), kTileTokens);
  }

  // Meanwhile it fetches the keys that this thread will want next.
  void attend(int split, Partial* partials, const QueryBlock& nextBlock, int nextSplit) const {
    forEachQuery([&](int index, int row, int channel) {
      const Range seen = seenBy({row, row + 1}, split);
      worker_.own().queries[index] = {worker_[op_.queries][row] + channel, seen.begin, seen.end - 1};
    });
    const bool smallPages = worker_.limits.pageSize < kTileTokens;
    const SplitTiles tiles = smallPages ? gather(split) : locate(split, {});
    const SplitTiles next = smallPages ? tiles : nextBlock.locate(nextSplit, tiles);
    worker_.kernels.attend(
        {tile_, op_.scale, &tiles, &next, worker_.own().queries, (rows_.end - rows_.begin) * group_, partials});
  }

  // Folds a split into the running totals, and writes the result of each query for which it was the last.
  void merge(int split, Partial* partials) const {
    const int stride = Partial::stride(tile_);
    const auto blend = worker_.kernels.blend;
    forEachQuery([&](int index, int row, int channel) {
      Partial& part = partials[index * stride];
      Partial& total = worker_.own().mergedPartials[index * stride];
      if (split == 0) total.sum = 0;
      const Range seen = seenBy({row, row + 1}, split);
      if (seen.begin >= seen.end) return;
      if (total.sum == 0) {
        std::memcpy(&total, &part, stride * sizeof(Partial));
      } else {
        const bool higher = part.largest > total.largest;
        const float fade = std::exp(-std::abs(part.largest - total.largest));
        const float old = higher ? fade : 1;
        const float added = higher ? 1 : fade;
        blend(old, total.values(), added, part.values(), total.values(), state_.headDim);
        total = {higher ? part.largest : total.largest, old * total.sum + added * part.sum};
      }
      if (split >= sinkSplits() && startOf(split) + seen.end > lastSeenBy(row)) {
        blend(1 / total.sum, total.values(), 0, total.values(), worker_[op_.out][row] + channel, state_.headDim);
      }
    });
  }

 private:
  // Calls body(index in the block, row, first channel in the row).
  template <class Body>
  void forEachQuery(Body body) const {
    int index = 0;
    for (int row = rows_.begin; row < rows_.end; ++row) {
      for (int head = kvHead_ * group_; head < (kvHead_ + 1) * group_; ++head)
        body(index++, row, head * state_.headDim);
    }
  }

  int lastSeenBy(int row) const { return state_.reach.lastSeen(worker_.inputs.positions()[row]); }
  int sinkSplits() const { return ceilDiv(state_.reach.sinksOutsideWindow(lastSeenBy(rows_.end - 1)), kSplitTokens); }
  int firstWindowSplit() const { return state_.reach.firstInWindow(lastSeenBy(rows_.begin)) / kSplitTokens; }
  int startOf(int split) const {
    return (split < sinkSplits() ? split : split - sinkSplits() + firstWindowSplit()) * kSplitTokens;
  }

  // The tokens of a split that any of the rows sees, counted from its start.
  Range seenBy(Range rows, int split) const {
    const int last = lastSeenBy(rows.end - 1);
    const Range seen = split < sinkSplits() ? Range{0, state_.reach.sinksOutsideWindow(last)}
                                            : Range{state_.reach.firstInWindow(lastSeenBy(rows.begin)), last + 1};
    return {std::max(seen.begin - startOf(split), 0), std::min(seen.end - startOf(split), kSplitTokens)};
  }

  // Calls body(token in the split, place) for each stored tile of `tokens` tokens that the block sees.
  template <class Body>
  void forEachTile(int split, int tokens, Body body) const {
    const Range seen = seenBy(rows_, split);
    const int start = startOf(split);
    const PageId* pages = worker_.inputs.pagesOfRow(rows_.begin, state_.group);
    for (int token = seen.begin / tokens * tokens; token < seen.end; token += tokens) {
      body(token, worker_.states.find(op_.state, kvHead_, pages, start + token));
    }
  }

  // Tiles that the block does not see stay as they are in `tiles`.
  SplitTiles locate(int split, SplitTiles tiles) const {
    forEachTile(split, kTileTokens, [&](int token, States::Place place) {
      tiles.keys[token / kTileTokens] = place.keys;
      tiles.values[token / kTileTokens] = place.values;
    });
    return tiles;
  }

  SplitTiles gather(int split) const {
    const KvTile small = States::tileOf(state_, worker_.limits);
    SplitTiles tiles{};
    forEachTile(split, small.tokens, [&](int token, States::Place place) {
      const int index = token / kTileTokens;
      std::byte* keys = worker_.own().gatheredTiles + tile_.bytes() * 2 * index;
      gatherTile(small, place, token % kTileTokens, tile_, {keys, keys + tile_.bytes()});
      tiles.keys[index] = keys;
      tiles.values[index] = keys + tile_.bytes();
    });
    return tiles;
  }

  const Worker& worker_;
  const AttentionOp& op_;
  const AttentionState& state_;
  KvTile tile_;
  int kvHead_;
  int group_;
  Range rows_;
};

// The step's rows, cut into blocks that stay within a sequence.
struct RowBlocks {
  std::span<const StepInputs::Sequence> sequences;
  int size;

  int count() const {
    int blocks = 0;
    for (const StepInputs::Sequence& sequence : sequences) blocks += ceilDiv(sequence.rowCount, size);
    return blocks;
  }
  Range operator[](int index) const {
    const StepInputs::Sequence* sequence = sequences.data();
    for (; index * size >= sequence->rowCount; ++sequence) index -= ceilDiv(sequence->rowCount, size);
    return {sequence->firstRow + index * size, sequence->firstRow + std::min((index + 1) * size, sequence->rowCount)};
  }
};

// A step of few rows, whose splits the threads share out. It is bound by memory, so each thread takes a run of them in
// the order in which they lie in the pages: by rows, then by split, and then by head.
class SpreadStep {
 public:
  SpreadStep(const Worker& worker, const AttentionOp& op, RowBlocks rows)
      : worker_(worker), op_(op), state_(worker.program[op.state]), rows_(rows), perHead_(rows.count()) {
    for (int index = 0; index < perHead_; ++index) {
      mostSplits_ = std::max(mostSplits_, blockOf({rows_[index]}).splitCount());
    }
  }

  void run() const {
    worker_.forRuns(forEachUnit([](const Unit& /*unit*/, int /*costBefore*/) {}), [&](Range costs) {
      std::optional<Unit> waiting;
      forEachUnit([&](const Unit& unit, int costBefore) {
        if (costBefore < costs.begin || costBefore >= costs.end) return;
        if (waiting) attend(*waiting, unit);
        waiting = unit;
      });
      if (waiting) attend(*waiting, *waiting);
    });
    if (mostSplits_ == 1) return;
    worker_.pool.barrier();
    worker_.forOwnShare(perHead_ * state_.kvHeads, [&](int index) {
      Unit unit{rows_[index / state_.kvHeads], index % state_.kvHeads};
      const QueryBlock block = blockOf(unit);
      for (; unit.split < block.splitCount(); ++unit.split) block.merge(unit.split, partialsOf(unit));
    });
  }

 private:
  struct Unit {
    Range rows;
    int kvHead = 0;
    int split = 0;
  };

  QueryBlock blockOf(const Unit& unit) const { return {worker_, op_, unit.kvHead, unit.rows}; }

  Partial* partialsOf(const Unit& unit) const {
    const size_t rowsBefore = static_cast<size_t>(unit.kvHead * worker_.inputs.rows() + unit.rows.begin) * mostSplits_ +
                              static_cast<size_t>(unit.split) * (unit.rows.end - unit.rows.begin);
    return worker_.scratch.spreadPartials + rowsBefore * blockOf(unit).partialsPerRow();
  }

  // Returns the cost of them all.
  template <class Body>
  int forEachUnit(Body body) const {
    int total = 0;
    for (int index = 0; index < perHead_; ++index) {
      const Range rows = rows_[index];
      const QueryBlock block = blockOf({rows});
      for (int split = 0; split < block.splitCount(); ++split) {
        const int cost = block.cost(split);
        for (int kvHead = 0; kvHead < state_.kvHeads; ++kvHead, total += cost) body(Unit{rows, kvHead, split}, total);
      }
    }
    return total;
  }

  void attend(const Unit& unit, const Unit& next) const {
    const QueryBlock block = blockOf(unit);
    block.attend(unit.split, partialsOf(unit), blockOf(next), next.split);
    if (mostSplits_ == 1) block.merge(unit.split, partialsOf(unit));
  }

  const Worker& worker_;
  const AttentionOp& op_;
  const AttentionState& state_;
  RowBlocks rows_;
  int perHead_;
  int mostSplits_ = 0;
};

}  // namespace

void runTogether(const Worker& worker, const AttentionOp& op) {
  const RowBlocks rows{worker.inputs.sequences(), std::max(1, kBlockQueries / QueryBlock::groupSize(worker, op))};
  if (worker.inputs.rows() <= kSpreadRows) return SpreadStep(worker, op, rows).run();
  const int perHead = rows.count();
  worker.forTasks(perHead * worker.program[op.state].kvHeads, [&](int index) {
    // Head by head, so that its state stays in the cache; and later rows first, since they take longest.
    const QueryBlock block(worker, op, index / perHead, rows[perHead - 1 - index % perHead]);
    for (int split = 0; split < block.splitCount(); ++split) {
      block.attend(split, worker.own().splitPartials, block, split + 1);
      block.merge(split, worker.own().splitPartials);
    }
  });
}

void runTogether(const Worker& worker, const EncoderAttentionOp& op) {
  const int heads = worker.widthOf(op.out) / op.headDim;
  // A head's keys, and its values, are laid end to end: at the stride of a row, they would crowd into few cache sets.
  const auto packed = [&](float* floats, int head, int row) {
    return floats + (static_cast<size_t>(head) * worker.inputs.rows() + row) * op.headDim;
  };
  const Scratch& scratch = worker.scratch;
  worker.forOwnShare(worker.inputs.rows(), [&](int row) {
    for (int head = 0; head < heads; ++head) {
      std::copy_n(worker[op.keys][row] + head * op.headDim, op.headDim, packed(scratch.encoderKeys, head, row));
      std::copy_n(worker[op.values][row] + head * op.headDim, op.headDim, packed(scratch.encoderValues, head, row));
    }
  });
  worker.pool.barrier();

  const RowBlocks blocks{worker.inputs.sequences(), kEncoderQueries};
  const int perHead = blocks.count();
  worker.forTasks(heads * perHead, [&](int task) {
    const int head = task / perHead;
    const Range rows = blocks[task % perHead];
    const StepInputs::Sequence& sequence = worker.inputs.sequenceOfRow(rows.begin);
    worker.kernels.attendToAll({.headDim = op.headDim,
                                .scale = op.scale,
                                .keys = packed(scratch.encoderKeys, head, sequence.firstRow),
                                .values = packed(scratch.encoderValues, head, sequence.firstRow),
                                .keyCount = sequence.rowCount,
                                .queries = worker[op.queries][rows.begin] + head * op.headDim,
                                .out = worker[op.out][rows.begin] + head * op.headDim,
                                .stride = worker[op.out].stride,
                                .queryCount = rows.end - rows.begin,
                                .scratch = worker.own().encoderLanes});
  });
}

}  // namespace reprise::cpu
