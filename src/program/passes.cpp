#include "program/passes.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"

namespace reprise {
namespace {

// Rebuilds the op list, offering each op to `merge` together with the op before it. `merge` returns whether it folded
// the later op into the earlier one. Its third argument tells whether a value has just one reader.
template <class Merge>
void mergeNeighbours(Program& program, Merge merge) {
  std::map<ValueId, int> readers = {{program.logits, 1}};
  for (const Exposed& exposed : program.exposed) ++readers[exposed.value];
  for (const Op& op : program.ops) {
    for (const ValueId* id : operandsOf(op).reads) ++readers[*id];
  }
  const auto readOnce = [&](ValueId id) { return readers[id] == 1; };
  std::vector<Op> merged;
  for (Op& op : program.ops) {
    if (merged.empty() || !merge(merged.back(), op, readOnce)) merged.push_back(std::move(op));
  }
  program.ops = std::move(merged);
}

void foldResiduals(Program& program) {
  mergeNeighbours(program, [](Op& earlier, Op& later, auto readOnce) {
    auto* linear = std::get_if<LinearOp>(&earlier);
    auto* convolution = std::get_if<FrameConvOp>(&earlier);
    const auto* add = std::get_if<AddOp>(&later);
    if ((!linear && !convolution) || !add) return false;
    Projection& last = linear ? linear->projections.back() : convolution->projection;
    if (last.residual || !readOnce(last.out) || (add->left != last.out && add->right != last.out)) return false;
    last.residual = add->left == last.out ? add->right : add->left;
    last.out = add->out;
    return true;
  });
}

void joinProjections(Program& program) {
  mergeNeighbours(program, [](Op& earlier, Op& later, auto /*readOnce*/) {
    auto* first = std::get_if<LinearOp>(&earlier);
    auto* second = std::get_if<LinearOp>(&later);
    // A residual could be the first op's output, which is not there yet when the two run as one.
    if (!first || !second || first->in != second->in || second->projections.front().residual) return false;
    first->projections.push_back(std::move(second->projections.front()));
    return true;
  });
}

void foldNorms(Program& program) {
  mergeNeighbours(program, [](Op& earlier, Op& later, auto readOnce) {
    auto* norm = std::get_if<NormOp>(&earlier);
    auto* linear = std::get_if<LinearOp>(&later);
    if (!norm || !linear || linear->in != norm->out || !readOnce(norm->out)) return false;
    linear->in = norm->in;
    linear->norm = std::move(norm->norm);
    earlier = std::move(later);
    return true;
  });
}

bool needsAllRows(const Op& op) {
  return std::holds_alternative<AttentionOp>(op) || std::holds_alternative<StoreKvOp>(op) ||
         std::holds_alternative<ConvOp>(op) || std::holds_alternative<ScanOp>(op) ||
         std::holds_alternative<EmbedOp>(op) || std::holds_alternative<InputOp>(op) ||
         std::holds_alternative<AnglesOp>(op) || std::holds_alternative<FeaturesOp>(op) ||
         std::holds_alternative<GatherOp>(op) || std::holds_alternative<EncoderAttentionOp>(op) ||
         std::holds_alternative<FrameConvOp>(op) || std::holds_alternative<FrameFilterOp>(op) ||
         std::holds_alternative<LookUpOp>(op);
}

bool exposesAllRows(const Program& program, const Op& op) {
  const std::vector<const ValueId*> writes = operandsOf(op).writes;
  return std::ranges::any_of(program.exposed, [&](const Exposed& exposed) {
    return exposed.rows == Rows::kTokens &&
           std::ranges::any_of(writes, [&](const ValueId* id) { return *id == exposed.value; });
  });
}

}  // namespace

void fuseLinearOps(Program& program) {
  foldResiduals(program);
  joinProjections(program);
  foldNorms(program);
}

void narrowToOutputRows(Program& program) {
  const auto staysWide = [&](const Op& op) { return needsAllRows(op) || exposesAllRows(program, op); };
  const auto tail = std::find_if(program.ops.rbegin(), program.ops.rend(), staysWide).base();
  std::vector<Op> selections;
  std::map<ValueId, ValueId> selected;
  const auto narrow = [&](ValueId& id) {
    if (program[id].rows == Rows::kOutputs) return;
    const auto [entry, isNew] = selected.try_emplace(id);
    if (isNew) {
      entry->second = program.addValue({program[id].width, Rows::kOutputs});
      selections.emplace_back(SelectRowsOp{id, entry->second});
    }
    id = entry->second;
  };
  for (auto op = tail; op != program.ops.end(); ++op) {
    const Operands<ValueId> operands = operandsOf(*op);
    for (ValueId* id : operands.reads) narrow(*id);
    for (const ValueId* id : operands.writes) program.values[static_cast<size_t>(*id)].rows = Rows::kOutputs;
  }
  narrow(program.logits);
  for (Exposed& exposed : program.exposed) {
    if (exposed.rows == Rows::kOutputs) narrow(exposed.value);
  }
  program.ops.insert(tail, selections.begin(), selections.end());
}

void followMergedRows(Program& program) {
  const auto merged = [&](const ValueId* id) { return program[*id].rows == Rows::kOutputs; };
  for (const Op& op : program.ops) {
    const Operands<const ValueId> operands = operandsOf(op);
    if (std::ranges::none_of(operands.reads, merged)) continue;
    if (needsAllRows(op) || !std::ranges::all_of(operands.reads, merged)) {
      fail(ErrorKind::kInternal, "merged rows go into an op that needs a row for each token.");
    }
    for (const ValueId* id : operands.writes) program.values[static_cast<size_t>(*id)].rows = Rows::kOutputs;
  }
  for (const Exposed& exposed : program.exposed) {
    if (program[exposed.value].rows != exposed.rows) {
      fail(ErrorKind::kInternal, "an encoder exposes merged rows as outputs, and others as tokens.");
    }
  }
}

void groupPages(Program& program) {
  std::set<Reach> reaches;
  for (const AttentionState& state : program.states) reaches.insert(state.reach);
  program.pageGroups.assign(reaches.begin(), reaches.end());
  for (AttentionState& state : program.states) {
    state.group = static_cast<int>(std::distance(reaches.begin(), reaches.find(state.reach)));
  }
}

void imposeWindow(Program& program, Reach reach) {
  for (AttentionState& state : program.states) {
    if (state.reach.window == 0 && state.reach.cross == 0 && reach.window > 0) state.reach = reach;
  }
  groupPages(program);
}

}  // namespace reprise
