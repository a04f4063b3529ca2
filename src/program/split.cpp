#include "program/split.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

#include "base/numbers.h"
#include "program/arena.h"

namespace reprise {
namespace {

size_t nodeOf(ValueId id) { return static_cast<size_t>(id); }
size_t nodeOf(const Program& program, StateId id) { return program.values.size() + static_cast<size_t>(id); }

// Only then is the sum of its results on parts of the input its result on the whole.
bool isPlainProduct(const LinearOp& op) {
  const Projection& first = op.projections.front();
  return !op.norm && op.projections.size() == 1 && !first.gate && first.activation == Activation::kNone;
}

// Groups the values and states that must be cut alike, and finds the finest cut that suits all ops of each group.
class Cuts {
 public:
  Cuts(const Program& program, int ranks)
      : program_(program), ranks_(ranks), leaders_(program.values.size() + program.states.size()) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
    for (const ValueInfo& value : program.values) units_.push_back(value.width);
    for (const AttentionState& state : program.states) units_.push_back(state.reach.cross > 0 ? 1 : state.kvHeads);
    for (const Op& op : program.ops) std::visit([&](const auto& kind) { constrain(kind); }, op);
    keepWhole(program.logits);
    for (const Exposed& exposed : program.exposed) keepWhole(exposed.value);
    // The result of a product over a cut input is a sum, which every rank has whole.
    for (const Op& op : program.ops) {
      const auto* linear = std::get_if<LinearOp>(&op);
      if (linear != nullptr && unitsOf(nodeOf(linear->in)) > 0) keepWhole(linear->projections.front().out);
    }
  }

  int unitsOf(size_t node) {
    const int units = units_[leaderOf(node)];
    return units < ranks_ ? 0 : units;
  }

 private:
  size_t leaderOf(size_t node) {
    while (leaders_[node] != node) node = leaders_[node] = leaders_[leaders_[node]];
    return node;
  }

  void join(size_t left, size_t right) {
    left = leaderOf(left);
    right = leaderOf(right);
    units_[left] = std::gcd(units_[left], units_[right]);
    leaders_[right] = left;
  }
  void join(ValueId left, ValueId right) { join(nodeOf(left), nodeOf(right)); }

  // No cut may part a run of this many channels.
  void keepRuns(ValueId id, int64_t run) {
    const int width = program_[id].width;
    int& units = units_[leaderOf(nodeOf(id))];
    units = width % run == 0 ? std::gcd(units, static_cast<int>(width / run)) : 1;
  }
  void keepWhole(ValueId id) { keepRuns(id, program_[id].width); }

  void constrain(const LinearOp& op) {
    const Weight& weight = program_[op.projections.front().map.weight];
    keepRuns(op.in, std::max(infoOf(weight.type).blockSize, infoOf(weight.source.type()).blockSize));
    if (!isPlainProduct(op)) keepWhole(op.in);
    for (const Projection& projection : op.projections) {
      if (!projection.residual) continue;
      keepWhole(*projection.residual);
      keepWhole(projection.out);
    }
  }

  void constrain(const NormOp& op) {
    join(op.in, op.out);
    keepRuns(op.in, std::ssize(op.norm.gain));
  }

  void constrain(const PointwiseOp& op) {
    join(op.in, op.out);
    if (op.factor && program_[*op.factor].width > 1) join(op.in, *op.factor);
  }

  void constrain(const RopeOp& op) {
    join(op.in, op.out);
    keepRuns(op.in, op.headDim);
  }

  void constrain(const StoreKvOp& op) {
    join(op.keys, op.values);
    join(nodeOf(op.keys), nodeOf(program_, op.state));
  }

  void constrain(const AttentionOp& op) {
    join(op.queries, op.out);
    join(nodeOf(op.queries), nodeOf(program_, op.state));
  }

  void constrain(const ArrangeOp& op) { join(op.in, op.out); }
  void constrain(const SelectRowsOp& op) { join(op.in, op.out); }

  template <class Kind>
  void constrain(const Kind& kind) {
    const Op op = kind;
    const Operands<const ValueId> operands = operandsOf(op);
    for (const ValueId* id : operands.reads) keepWhole(*id);
    for (const ValueId* id : operands.writes) keepWhole(*id);
  }

  const Program& program_;
  int ranks_;
  std::vector<size_t> leaders_;
  std::vector<int> units_;  // of a group, at its leader
};

struct Share {
  int first;
  int count;

  std::vector<float> of(const std::vector<float>& all) const {
    return {all.begin() + first, all.begin() + first + count};
  }
  auto operator<=>(const Share&) const = default;
};

// Writes one rank's Program.
class PartWriter {
 public:
  PartWriter(const Program& whole, const std::vector<int>& units, int rank, int ranks)
      : whole_(whole), units_(units), rank_(rank), ranks_(ranks), part_{whole} {
    Program& program = part_.program;
    program.ops.clear();
    program.weights.clear();
    for (Adapter& adapter : program.adapters) adapter.clear();
    for (size_t value = 0; value < whole.values.size(); ++value) {
      program.values[value].width = shareOf(ValueId(value)).count;
    }
    for (size_t state = 0; state < whole.states.size(); ++state) {
      program.states[state].kvHeads = shareOf(nodeOf(whole, StateId(state)), whole.states[state].kvHeads).count;
    }
    if (rank == 0) return;
    program.logits = kNoValue;
    program.exposed.clear();
  }

  void add(size_t index, const std::shared_ptr<RankLink>& link) {
    Op op = whole_.ops[index];
    std::optional<AllReduceOp> sum;
    if (auto* embed = std::get_if<EmbedOp>(&op)) {
      const Matrix& table = whole_[embed->table].source;
      embed->table = cut(embed->table, {0, static_cast<int>(table.rows())}, shareOf(embed->out));
    } else if (auto* convolution = std::get_if<FrameConvOp>(&op)) {
      const Matrix& whole = whole_[convolution->projection.map.weight].source;
      cut(convolution->projection.map, {0, static_cast<int>(whole.rows())}, {0, static_cast<int>(whole.cols())});
    } else if (auto* linear = std::get_if<LinearOp>(&op)) {
      for (Projection& projection : linear->projections) {
        cut(projection.map, shareOf(projection.out), shareOf(linear->in));
        if (projection.gate) cut(*projection.gate, shareOf(projection.out), shareOf(linear->in));
      }
      if (units_[nodeOf(linear->in)] > 0) sum = makePartial(linear->projections.front(), link);
    } else if (const auto* arrange = std::get_if<ArrangeOp>(&op); arrange && units_[nodeOf(arrange->in)] > 0) {
      op = arrange->arrangement->sources.empty() ? Op(scaleShare(*arrange)) : Op(sortAcrossRanks(*arrange, link));
    }
    part_.program.ops.push_back(std::move(op));
    if (sum) part_.program.ops.emplace_back(std::move(*sum));
    part_.origins.resize(part_.program.ops.size(), index);
  }

  ProgramSplit::Part finish() { return std::move(part_); }

 private:
  // The first rank, which also computes the logits, never has more units than another.
  Share shareOf(size_t node, int size) const {
    const int units = units_[node];
    if (units == 0) return {0, size};
    const auto startOf = [&](int64_t rank) { return static_cast<int>(units * rank / ranks_) * (size / units); };
    return {startOf(rank_), startOf(rank_ + 1) - startOf(rank_)};
  }
  Share shareOf(ValueId id) const { return shareOf(nodeOf(id), whole_[id].width); }

  WeightId cut(WeightId id, Share rows, Share columns) {
    Program& program = part_.program;
    const auto [entry, isNew] = weights_.try_emplace({id, rows, columns}, WeightId(program.weights.size()));
    if (!isNew) return entry->second;
    const auto cutRows = [&](const Matrix& matrix) { return matrix.sliceRows(rows.first, rows.count); };
    const auto cutColumns = [&](const Matrix& matrix) { return matrix.sliceColumns(columns.first, columns.count); };
    program.weights.push_back({cutColumns(cutRows(whole_[id].source)), whole_[id].type});
    for (size_t adapter = 0; adapter < whole_.adapters.size(); ++adapter) {
      const auto found = whole_.adapters[adapter].find(id);
      if (found == whole_.adapters[adapter].end()) continue;
      const LowRank& factors = found->second;
      program.adapters[adapter][entry->second] = {cutColumns(factors.down), cutRows(factors.up), factors.scale};
    }
    return entry->second;
  }

  void cut(Affine& affine, Share rows, Share columns) {
    affine.weight = cut(affine.weight, rows, columns);
    if (!affine.bias.empty()) affine.bias = rows.of(affine.bias);
  }

  ArrangeOp scaleShare(const ArrangeOp& op) const {
    const Arrangement own{.scales = shareOf(op.in).of(op.arrangement->scales)};
    return {op.in, std::make_shared<const Arrangement>(own), op.out};
  }

  // A rank's columns come from all ranks' channels. So each puts its own into a whole row of zeros, and the rows are
  // summed. The op that it returns follows those two, and takes this rank's share.
  SliceOp sortAcrossRanks(const ArrangeOp& op, const std::shared_ptr<RankLink>& link) {
    const Share own = shareOf(op.in);
    const ValueInfo whole = whole_[op.out];
    Arrangement spread{std::vector<int32_t>(whole.width), std::vector<float>(whole.width)};
    for (int channel = 0; channel < whole.width; ++channel) {
      const int32_t source = op.arrangement->sources[channel] - own.first;
      if (source < 0 || source >= own.count) continue;
      spread.sources[channel] = source;
      spread.scales[channel] = op.arrangement->scaleOf(channel);
    }
    Program& program = part_.program;
    const ValueId terms = program.addValue(whole);
    const ValueId total = program.addValue(whole);
    program.ops.emplace_back(ArrangeOp{op.in, std::make_shared<const Arrangement>(std::move(spread)), terms});
    program.ops.emplace_back(AllReduceOp{terms, link, total});
    return {total, own.first, own.count, whole.width, op.out};
  }

  // The bias and the residual must enter the sum once.
  AllReduceOp makePartial(Projection& projection, const std::shared_ptr<RankLink>& link) {
    if (rank_ > 0) {
      projection.map.bias.clear();
      projection.residual.reset();
    }
    const ValueId total = std::exchange(projection.out, part_.program.addValue(whole_[projection.out]));
    return {projection.out, link, total};
  }

  const Program& whole_;
  const std::vector<int>& units_;
  int rank_;
  int ranks_;
  ProgramSplit::Part part_;
  std::map<std::tuple<WeightId, Share, Share>, WeightId> weights_;
};

std::string kindOfObstacle(const Program& program) {
  if (program.logits == kNoValue) return "is an encoder";
  if (!program.recurrent.empty()) return "has recurrent layers";
  if (std::ranges::any_of(program.ops, [](const Op& op) { return std::holds_alternative<ExpertsOp>(op); })) {
    return "has layers of experts";
  }
  if (std::ranges::any_of(program.pageGroups, [](const Reach& reach) { return reach.cross > 0; })) {
    return "has cross-attention";
  }
  return "";
}

// The projection that ends a cut, or null.
const Projection* summedBy(const Op& op, const std::vector<int>& units) {
  const auto* linear = std::get_if<LinearOp>(&op);
  return linear != nullptr && units[nodeOf(linear->in)] > 0 ? &linear->projections.front() : nullptr;
}

}  // namespace

ProgramSplit::ProgramSplit(const Program& program, int ranks)
    : program_(program), ranks_(ranks), obstacle_(kindOfObstacle(program)) {
  if (!obstacle_.empty()) return;
  Cuts cuts(program, ranks);
  for (size_t node = 0; node < program.values.size() + program.states.size(); ++node) {
    units_.push_back(cuts.unitsOf(node));
  }
  if (std::ranges::none_of(program.ops, [&](const Op& op) { return summedBy(op, units_) != nullptr; })) {
    obstacle_ = "has too few heads and blocks of weights for " + std::to_string(ranks) + " ranks";
  }
}

ProgramSplit::Part ProgramSplit::partOf(int rank, const std::shared_ptr<RankLink>& link) const {
  size_t end = program_.ops.size();
  while (rank > 0 && summedBy(program_.ops[end - 1], units_) == nullptr) --end;
  PartWriter writer(program_, units_, rank, ranks_);
  for (size_t index = 0; index < end; ++index) writer.add(index, link);
  return writer.finish();
}

size_t ProgramSplit::largestSum(const StepLimits& limits) const {
  size_t most = 0;
  const auto count = [&](ValueId id) {
    const size_t stride = roundUp(program_[id].width, ArenaPlan::kRowAlignment);
    most = std::max(most, stride * limits.rowsOf(program_[id].rows));
  };
  for (const Op& op : program_.ops) {
    if (const Projection* projection = summedBy(op, units_)) count(projection->out);
    const auto* arrange = std::get_if<ArrangeOp>(&op);
    if (arrange && units_[nodeOf(arrange->in)] > 0 && !arrange->arrangement->sources.empty()) count(arrange->out);
  }
  return most;
}

}  // namespace reprise
