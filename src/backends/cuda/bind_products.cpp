// The ops that are made of norms and matrix products.
#include <algorithm>
#include <utility>

#include "backends/cuda/binder.h"
#include "backends/cuda/kernels/experts.h"
#include "base/error.h"

namespace reprise::cuda {
namespace {

// Up to here, reading the weights takes longer than multiplying them with dp4a.
constexpr int kMaxVectorRows = 16;
// As many as a multiprocessor holds at once. More would only repeat the input's norm.
constexpr int kVectorBlocksPerMultiprocessor = 3;
constexpr int kMaxGridSide = 65535;

NormTerms termsOf(const Binder& b, const Norm& norm) {
  return {b.placer.constant(norm.gain), b.placer.constant(norm.bias), norm.epsilon, norm.kind == Norm::Kind::kLayer};
}

BoundOp bindRunNorm(const Binder& b, ValueId in, const Norm& norm, View out) {
  const Rows kind = b.program[in].rows;
  const RunNormArgs args{.rows = b.step.rowsOf(kind),
                         .in = b[in],
                         .out = out,
                         .runs = b.program[in].width / norm.runLength(),
                         .length = norm.runLength(),
                         .gainSize = static_cast<int>(norm.gain.size()),
                         .norm = termsOf(b, norm)};
  return [=](Stream& stream, const StepShape& shape) {
    stream.launch(runNormKernel(), {rowsOf(shape, kind), ceilDiv(args.runs, kRowThreads / kWarp)}, kRowThreads, args);
  };
}

// Projections of one input, in as few launches as their types allow.
class Products {
 public:
  // `common` has all but the format, the projections and the prepared input.
  Products(const Binder& binder, const LinearArgs& common, int maxRows)
      : common_(common), maxRows_(maxRows), multiprocessors_(binder.multiprocessors) {}

  // Fills in the weights and the channels, piece by piece.
  void add(const Binder& b, ProjectionArgs projection, const PackedMatrix& map, const PackedMatrix* gate) {
    if (gate != nullptr && (gate->type != map.type || gate->pieceChannels != map.pieceChannels)) {
      projection.gateValues = b.placer.scratchRows(maxRows_, gate->channels);
      add(b, {.map = std::exchange(projection.gate, {}), .out = projection.gateValues}, *gate, nullptr);
      gate = nullptr;
      filled_ = LinearArgs::kMaxProjections;
    }
    for (size_t piece = 0; piece < map.pieces.size(); ++piece) {
      projection.map.weights = map.pieces[piece];
      if (gate != nullptr) projection.gate.weights = gate->pieces[piece];
      projection.firstChannel = static_cast<int>(piece) * map.pieceChannels;
      projection.channels = std::min(map.pieceChannels, map.channels - projection.firstChannel);
      if (filled_ == LinearArgs::kMaxProjections || launches_.back().format.type != map.type) {
        launches_.emplace_back(common_).format = formatOf(map.type);
        filled_ = 0;
      }
      launches_.back().projections[filled_++] = projection;
    }
  }

  // After the last `add`.
  void placeInput(const Binder& b) {
    const RawInput& raw = common_.raw;
    const size_t slices = slicesOf(raw.columns);
    const auto isQuantized = [](const LinearArgs& args) { return args.format.quantized; };
    const bool readsFloats = common_.adaptation.factors != nullptr || !std::ranges::all_of(launches_, isQuantized);
    if (readsFloats && (raw.norm.gain != nullptr || raw.sources != nullptr || raw.columns % kSliceColumns != 0)) {
      written_.floats = b.placer.scratchRows(maxRows_, roundUp(raw.columns, kSliceColumns));
    }
    if (std::ranges::any_of(launches_, isQuantized)) {
      written_.codes = b.placer.scratch<InputCodes>(slices * maxRows_);
      written_.scales = b.placer.scratch<InputScale>(slices * maxRows_);
    }
    for (LinearArgs& args : launches_) {
      args.prepared = written_;
      if (written_.floats.data == nullptr) args.prepared.floats = raw.rows;
    }
  }

  bool takesVector() const { return slicesOf(common_.raw.columns) <= kMaxVectorSlices; }

  void enqueue(Stream& stream, Product product, int rows, int runs) const {
    const PreparedInput out = product == Product::kVector ? PreparedInput{written_.floats} : written_;
    if (out.floats.data != nullptr || out.codes != nullptr) {
      stream.launch(prepareKernel(), {rows}, kLinearThreads, {common_.rows.count, common_.raw, out});
    }
    if (const Adaptation& adaptation = common_.adaptation; adaptation.factors != nullptr) {
      const Grid grid{rows, ceilDiv(adaptation.maxRank, kRowThreads / kWarp), adaptation.matrices};
      stream.launch(reduceKernel(), grid, kRowThreads,
                    {common_.rows, launches_.front().prepared.floats, slicesOf(common_.raw.columns), adaptation});
    }
    for (LinearArgs args : launches_) {
      for (const ProjectionArgs& projection : args.projections) args.tasks += tasksOf(projection, product);
      const bool prepares = product == Product::kVector && args.format.quantized;
      const int most = prepares ? ceilDiv(kVectorBlocksPerMultiprocessor * multiprocessors_, runs) : kMaxGridSide;
      // Each block gets the same number of tasks, as near as can be.
      const int blocks = product == Product::kTiles ? args.tasks : ceilDiv(args.tasks, ceilDiv(args.tasks, most));
      stream.launch(linearKernel(args.format, product), {runs, blocks}, kLinearThreads, args);
    }
  }

 private:
  LinearArgs common_;
  int maxRows_;
  int multiprocessors_;
  std::vector<LinearArgs> launches_;
  int filled_ = LinearArgs::kMaxProjections;  // of the last launch's projections
  PreparedInput written_;
};

// The matrices count as map and gate of each projection in turn.
Adaptation adaptationOf(const Binder& b, const LinearOp& op, int maxRows) {
  std::vector<Factors> factors;
  Adaptation adaptation{.tokens = b.step.view().rows};
  for (const Adapter& adapter : b.program.adapters) {
    const auto add = [&](const Affine& affine) {
      const auto entry = adapter.find(affine.weight);
      factors.push_back(entry == adapter.end() ? Factors{} : packFactors(entry->second, b.placer));
      adaptation.maxRank = std::max(adaptation.maxRank, factors.back().rank);
    };
    for (const Projection& projection : op.projections) {
      add(projection.map);
      if (projection.gate) add(*projection.gate);
    }
  }
  if (adaptation.maxRank == 0) return {};
  adaptation.factors = b.placer.constant(factors);
  adaptation.matrices = static_cast<int>(factors.size() / b.program.adapters.size());
  adaptation.reduced = b.placer.scratchRows(maxRows, adaptation.matrices * adaptation.maxRank);
  return adaptation;
}

// One matrix of each expert.
template <class WeightOf>
AffineArgs expertsOf(const Binder& b, const ExpertsOp& op, WeightOf weightOf) {
  const PackedMatrix& first = b[weightOf(op.experts.front())];
  std::vector<const std::byte*> starts;
  for (const Expert& expert : op.experts) {
    const PackedMatrix& matrix = b[weightOf(expert)];
    if (matrix.type != first.type || matrix.channels != first.channels) {
      fail(ErrorKind::kUnsupported, "the experts of a layer differ in type or size. Use --device cpu.");
    }
    starts.push_back(matrix.pieces.front());
  }
  return {.experts = b.placer.constant(starts)};
}

ChooseArgs choosingOf(const Binder& b, const ExpertsOp& op, size_t maxSlots) {
  if (op.experts.size() > kMaxExperts) {
    fail(ErrorKind::kUnsupported, "a layer has {} experts, but the GPU takes {}. Use --device cpu.", op.experts.size(),
         kMaxExperts);
  }
  return {.rows = b.step.rowsOf(b.program[op.in].rows).count,
          .logits = b[op.routerLogits],
          .experts = static_cast<int>(op.experts.size()),
          .chosen = op.chosen,
          .sigmoid = op.routing.sigmoid,
          .renormalize = op.renormalize,
          .selectionBias = b.placer.constant(op.routing.selectionBias),
          .scales = b.placer.constant(op.routing.scales),
          .choiceExperts = b.placer.scratch<int>(maxSlots),
          .choiceWeights = b.placer.scratch<float>(maxSlots)};
}

}  // namespace

BoundOp bind(const Binder& b, const NormOp& op) {
  const ValueInfo in = b.program[op.in];
  if (op.norm.runLength() < in.width) return bindRunNorm(b, op.in, op.norm, b[op.out]);
  const PrepareArgs args{b.step.rowsOf(in.rows).count, {b[op.in], in.width, termsOf(b, op.norm)}, {b[op.out]}};
  return [=](Stream& stream, const StepShape& shape) {
    stream.launch(prepareKernel(), {rowsOf(shape, in.rows)}, kLinearThreads, args);
  };
}

BoundOp bind(const Binder& b, const LinearOp& op) {
  const ValueInfo in = b.program[op.in];
  const int maxRows = b.limits.rowsOf(in.rows);
  RawInput raw{b[op.in], in.width};
  BoundOp runNorm;
  if (op.norm && op.norm->runLength() < in.width) {
    raw.rows = b.placer.scratchRows(maxRows, raw.rows.stride);
    runNorm = bindRunNorm(b, op.in, *op.norm, raw.rows);
  } else if (op.norm) {
    raw.norm = termsOf(b, *op.norm);
  }
  Products products(b, {.rows = b.step.rowsOf(in.rows), .raw = raw, .adaptation = adaptationOf(b, op, maxRows)},
                    maxRows);
  int matrix = 0;
  for (const Projection& projection : op.projections) {
    ProjectionArgs args{.map = {.bias = b.placer.constant(projection.map.bias), .matrix = matrix++},
                        .residual = b[projection.residual],
                        .out = b[projection.out],
                        .activation = projection.activation};
    if (projection.gate) args.gate = {.bias = b.placer.constant(projection.gate->bias), .matrix = matrix++};
    products.add(b, args, b[projection.map.weight], projection.gate ? &b[projection.gate->weight] : nullptr);
  }
  products.placeInput(b);
  return [=](Stream& stream, const StepShape& shape) {
    const int rows = rowsOf(shape, in.rows);
    const Product product = rows == 1 && products.takesVector() ? Product::kVector
                            : rows <= kMaxVectorRows            ? Product::kVectors
                                                                : Product::kTiles;
    if (runNorm) runNorm(stream, shape);
    products.enqueue(stream, product, rows, ceilDiv(rows, rowsPerBlock(product)));
  };
}

// Rows are grouped by expert, so that each expert's weights are read once in a step.
BoundOp bind(const Binder& b, const ExpertsOp& op) {
  const ValueInfo in = b.program[op.in];
  const int maxSlots = b.limits.rowsOf(in.rows) * op.chosen;
  const ChooseArgs choosing = choosingOf(b, op, maxSlots);
  const AssignArgs assigning{.rows = choosing.rows,
                             .experts = choosing.experts,
                             .chosen = op.chosen,
                             .choiceExperts = choosing.choiceExperts,
                             .slotCount = b.placer.scratch<int>(1),
                             .choiceSlots = b.placer.scratch<int>(maxSlots),
                             .slotRows = b.placer.scratch<int>(maxSlots),
                             .runs = b.placer.scratch<RowRun>(maxSlots)};
  const Expert& first = op.experts.front();
  const int hiddenWidth = b[first.up].channels;
  const View hidden = b.placer.scratchRows(maxSlots, roundUp(hiddenWidth, 4));
  const View results = b.placer.scratchRows(maxSlots, in.width);
  const auto layerOf = [&](const RawInput& raw, const ProjectionArgs& projection, WeightId map,
                           std::optional<WeightId> gate) {
    Products products(b, {.rows = {assigning.slotCount}, .runs = assigning.runs, .raw = raw}, maxSlots);
    products.add(b, projection, b[map], gate ? &b[*gate] : nullptr);
    products.placeInput(b);
    return products;
  };
  ProjectionArgs widening{expertsOf(b, op, [](const Expert& expert) { return expert.up; })};
  if (first.gate) widening.gate = expertsOf(b, op, [](const Expert& expert) { return *expert.gate; });
  widening.out = hidden;
  widening.activation = op.activation;
  const Products up = layerOf({b[op.in], in.width, {}, assigning.slotRows}, widening, first.up, first.gate);
  const AffineArgs downs = expertsOf(b, op, [](const Expert& expert) { return expert.down; });
  const Products down = layerOf({hidden, hiddenWidth}, {.map = downs, .out = results}, first.down, std::nullopt);
  const BoundOp mix =
      b.fill(op.out, formula::Mixture{results, assigning.choiceSlots, choosing.choiceWeights, op.chosen});

  return [=](Stream& stream, const StepShape& shape) {
    const int rows = rowsOf(shape, in.rows);
    const int slots = rows * choosing.chosen;
    const Product product = rows == 1 && up.takesVector() && down.takesVector()           ? Product::kVector
                            : slots <= rowsPerBlock(Product::kVectors) * choosing.experts ? Product::kVectors
                                                                                          : Product::kTiles;
    AssignArgs args = assigning;
    args.runLength = rowsPerBlock(product);
    args.maxRuns = std::min(slots, slots / args.runLength + args.experts);
    stream.launch(chooseKernel(), {rows}, kWarp, choosing);
    stream.launch(assignKernel(), {}, kRowThreads, args);
    up.enqueue(stream, product, slots, args.maxRuns);
    down.enqueue(stream, product, slots, args.maxRuns);
    mix(stream, shape);
  };
}

}  // namespace reprise::cuda
