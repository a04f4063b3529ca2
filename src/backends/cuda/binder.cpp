#include "backends/cuda/binder.h"

#include <algorithm>
#include <bit>
#include <set>

#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/recurrent.h"
#include "base/error.h"

namespace reprise::cuda {
namespace {

// With few rows, only a block for each split fills the card. Their results wait in scratch, which these bound.
constexpr int kMaxDecodeRows = 64;
constexpr int kMaxRowSplits = 2048;

constexpr int kEncoderPageShift = 5;

BoundOp bind(const Binder& b, const EmbedOp& op) {
  const PackedMatrix& table = b[op.table];
  const EmbedArgs args{.step = b.step.view(),
                       .format = formatOf(table.type),
                       .pieces = b.placer.constant(table.pieces),
                       .pieceChannels = table.pieceChannels,
                       .width = table.columns,
                       .byPosition = op.key == EmbedOp::Key::kPosition,
                       .out = b[op.out]};
  return [=](Stream& stream, const StepShape& shape) {
    stream.launch(embedKernel(), {shape.rows, ceilDiv(slicesOf(args.width), kRowThreads)}, kRowThreads, args);
  };
}

BoundOp bind(const Binder& b, const InputOp& op) { return b.fill(op.out, formula::Copy{b.step.input(op.input)}); }

BoundOp bind(const Binder& b, const SelectRowsOp& op) { return b.fill(op.out, formula::Copy{b[op.in]}); }

BoundOp bind(const Binder& b, const FeaturesOp& op) {
  return b.fill(op.out, formula::Features{b[op.in], b.step.features(op.first), op.mode == FeaturesOp::Mode::kAdd});
}

BoundOp bind(const Binder& b, const ArrangeOp& op) {
  const auto& [sources, scales] = *op.arrangement;
  return b.fill(op.out, formula::Arrange{b[op.in], b.placer.constant(sources), b.placer.constant(scales)});
}

BoundOp bind(const Binder& b, const AddOp& op) { return b.fill(op.out, formula::Add{b[op.left], b[op.right]}); }

BoundOp bind(const Binder& b, const PointwiseOp& op) {
  const bool oneFactor = op.factor && b.program[*op.factor].width == 1;
  return b.fill(op.out, formula::Pointwise{b[op.in], op.function, b[op.factor], oneFactor});
}

BoundOp bind(const Binder& b, const SliceOp& op) {
  return b.fill(op.out, formula::Slice{b[op.in], op.first, op.count, op.period});
}

BoundOp bind(const Binder& b, const ConcatOp& op) {
  return b.fill(op.out, formula::Concat{b[op.left], b[op.right], b.program[op.left].width});
}

BoundOp bind(const Binder& b, const GatherOp& op) {
  return b.fill(op.out, formula::Gather{b[op.in], b.placer.constant(op.sources)});
}

BoundOp bind(const Binder& b, const AnglesOp& op) {
  return b.fill(op.out, formula::Angles{b.placer.constant(op.frequencies), b.placer.constant(op.axes),
                                        static_cast<int>(op.frequencies.size()), op.scale});
}

BoundOp bind(const Binder& b, const RopeOp& op) {
  return b.fill(op.out, formula::Rope{b[op.in], b[op.angles], b.program[op.angles].width / 2, op.headDim});
}

BoundOp bind(const Binder& b, const AllReduceOp& op) {
  return [link = op.link, in = b[op.in], out = b[op.out], kind = b.program[op.out].rows](Stream& stream,
                                                                                         const StepShape& shape) {
    link->sum(in.data, out.data, static_cast<size_t>(rowsOf(shape, kind)) * in.stride, stream.handle());
  };
}

HeadLayout headLayoutOf(const AttentionState& state, const StepLimits& limits) {
  return {limits.kv, state.headDim, std::countr_zero(static_cast<unsigned>(limits.pageSize))};
}

KvPages pagesOf(const Binder& b, StateId id) {
  const AttentionState& state = b.program[id];
  return {headLayoutOf(state, b.limits), state.kvHeads, b.states[id], b.step.pages(), b.step.tableStarts(state.group)};
}

void store(Stream& stream, const StoreKvArgs& args, int rows) {
  const int warps = 2 * args.kv.kvHeads * args.kv.head.scales();
  stream.launch(storeKvKernel(), {rows, ceilDiv(warps, kRowThreads / kWarp)}, kRowThreads, args);
}

BoundOp bind(const Binder& b, const StoreKvOp& op) {
  const StoreKvArgs args{b.step.view(), pagesOf(b, op.state), b[op.keys], b[op.values]};
  return [=](Stream& stream, const StepShape& shape) { store(stream, args, shape.rows); };
}

// With more than one split, `args` has partials.
void attend(Stream& stream, AttentionArgs args, int rows, int queries, int splits) {
  const int group = args.heads / args.kv.kvHeads;
  args.tileHeads = std::min(group, queries);
  args.tileRows = queries == kDecodeQueries ? 1 : queries / args.tileHeads;
  args.splits = splits;
  if (splits == 1) args.partials = nullptr;
  const Grid grid{ceilDiv(rows, args.tileRows), args.kv.kvHeads * ceilDiv(group, args.tileHeads), splits};
  stream.launch(attentionKernel(args.kv.head.type, queries), grid, kSplitKeys, args);
  if (splits > 1) stream.launch(mergeKernel(), {rows, args.heads}, kSplitKeys, args);
}

BoundOp bind(const Binder& b, const AttentionOp& op) {
  const AttentionState& state = b.program[op.state];
  const int heads = b.program[op.out].width / state.headDim;
  AttentionArgs args{b.step.view(), pagesOf(b, op.state), state.reach, b[op.queries], b[op.out], heads, op.scale};
  const auto splitsOf = [reach = state.reach](int keys) { return reach.lastSeen(keys - 1) / kSplitKeys + 1; };
  const size_t room = std::min(std::min(b.limits.maxRows, kMaxDecodeRows) * splitsOf(b.limits.context), kMaxRowSplits);
  args.partials = b.placer.scratch<float>(room * heads * args.partialFloats());
  return [=](Stream& stream, const StepShape& shape) {
    if (shape.rows > kMaxDecodeRows) return attend(stream, args, shape.rows, kPrefillQueries, 1);
    const int splits = splitsOf(shape.keys);
    attend(stream, args, shape.rows, kDecodeQueries, shape.rows * splits <= kMaxRowSplits ? splits : 1);
  };
}

// Keys and values pass through pages of fp32 in scratch.
BoundOp bind(const Binder& b, const EncoderAttentionOp& op) {
  const int heads = b.program[op.out].width / op.headDim;
  KvPages kv{{KvType::kF32, op.headDim, kEncoderPageShift}, heads};
  const size_t pages = ceilDiv(b.limits.maxRows, 1 << kEncoderPageShift);
  kv.scratch = b.placer.scratch<std::byte>(pages * heads * kv.head.bytes());
  const StoreKvArgs storing{b.step.view(), kv, b[op.keys], b[op.values]};
  const AttentionArgs attending{b.step.view(), kv, {}, b[op.queries], b[op.out], heads, op.scale};
  return [=](Stream& stream, const StepShape& shape) {
    store(stream, storing, shape.rows);
    attend(stream, attending, shape.rows, kPrefillQueries, 1);
  };
}

BoundOp bind(const Binder& b, const ConvOp& op) {
  const ConvArgs args{.step = b.step.view(),
                      .stateOffset = b.states[op.state],
                      .in = b[op.in],
                      .out = b[op.out],
                      .channels = b.program[op.in].width,
                      .taps = op.taps,
                      .weights = b.placer.constant(op.weights),
                      .bias = b.placer.constant(op.bias),
                      .activation = op.activation};
  return [=](Stream& stream, const StepShape& shape) {
    stream.launch(convKernel(), {shape.sequences, ceilDiv(args.channels, kWarp)}, kConvThreads, args);
  };
}

BoundOp bind(const Binder& b, const ScanOp& op) {
  const Scan& scan = op.scan;
  const RecurrentState& state = b.program[op.state];
  if (state.rows > kMaxScanKeyDim) {
    fail(ErrorKind::kUnsupported, "this model's recurrent state has {} rows, but the GPU takes {}. Use --device cpu.",
         state.rows, kMaxScanKeyDim);
  }
  std::vector<ScanHead> heads(scan.heads());
  for (int head = 0; head < scan.heads(); ++head) {
    heads[head] = {scan.keyHeadOf(head), scan.rates[head], scan.stepBias[head],
                   scan.skip.empty() ? 0 : scan.skip[head]};
  }
  const ScanArgs args{.step = b.step.view(),
                      .stateOffset = b.states[op.state],
                      .queries = b[op.queries],
                      .keys = b[op.keys],
                      .values = b[op.values],
                      .steps = b[op.steps],
                      .betas = b[op.betas],
                      .out = b[op.out],
                      .heads = b.placer.constant(heads),
                      .keyDim = state.rows,
                      .valueDim = state.columns,
                      .minStep = scan.minStep,
                      .maxStep = scan.maxStep};
  return [args, count = scan.heads()](Stream& stream, const StepShape& shape) {
    const Grid grid{shape.sequences, count, ceilDiv(args.valueDim, kScanColumns)};
    stream.launch(scanKernel(args.keyDim), grid, kScanThreads, args);
  };
}

}  // namespace

BoundOp bindOp(const Binder& binder, const Op& op) {
  binder.placer.beginOp();
  return std::visit([&](const auto& kind) { return (bind)(binder, kind); }, op);
}

StateLayout stateLayoutOf(const Program& program, const StepLimits& limits) {
  std::set<const RecurrentState*> scanned;
  for (const Op& op : program.ops) {
    if (const auto* scan = std::get_if<ScanOp>(&op)) scanned.insert(&program[scan->state]);
  }
  const auto pageBytes = [&](const AttentionState& state) {
    return static_cast<size_t>(state.kvHeads) * headLayoutOf(state, limits).bytes();
  };
  const auto slotBytes = [&](const RecurrentState& state) {
    const int cells = scanned.contains(&state)
                          ? scanQuadsOf(state.rows) * 4 * kScanLanes * roundUp(state.columns, kScanColumns)
                          : roundUp(state.rows * state.columns, 4);
    return sizeof(float) * state.matrices * cells;
  };
  return {program, pageBytes, slotBytes};
}

}  // namespace reprise::cuda
