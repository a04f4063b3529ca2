#include "program/ops.h"

#include <type_traits>

namespace reprise {
namespace {

template <class Id, class Kind>
Operands<Id> operandsOfKind(Kind& op) {
  using Plain = std::remove_const_t<Kind>;
  if constexpr (std::is_same_v<Plain, EmbedOp> || std::is_same_v<Plain, InputOp> || std::is_same_v<Plain, AnglesOp> ||
                std::is_same_v<Plain, LookUpOp>) {
    return {{}, {&op.out}};
  } else if constexpr (std::is_same_v<Plain, LinearOp>) {
    Operands<Id> operands{{&op.in}, {}};
    for (auto& projection : op.projections) {
      if (projection.residual) operands.reads.push_back(&*projection.residual);
      operands.writes.push_back(&projection.out);
    }
    return operands;
  } else if constexpr (std::is_same_v<Plain, FrameConvOp>) {
    if (op.projection.residual) return {{&op.in, &*op.projection.residual}, {&op.projection.out}};
    return {{&op.in}, {&op.projection.out}};
  } else if constexpr (std::is_same_v<Plain, AddOp> || std::is_same_v<Plain, ConcatOp>) {
    return {{&op.left, &op.right}, {&op.out}};
  } else if constexpr (std::is_same_v<Plain, PointwiseOp>) {
    if (op.factor) return {{&op.in, &*op.factor}, {&op.out}};
    return {{&op.in}, {&op.out}};
  } else if constexpr (std::is_same_v<Plain, ScanOp>) {
    Operands<Id> operands{{&op.queries, &op.keys, &op.values, &op.steps}, {&op.out}};
    if (op.betas) operands.reads.push_back(&*op.betas);
    return operands;
  } else if constexpr (std::is_same_v<Plain, RopeOp>) {
    return {{&op.in, &op.angles}, {&op.out}};
  } else if constexpr (std::is_same_v<Plain, StoreKvOp>) {
    return {{&op.keys, &op.values}, {}};
  } else if constexpr (std::is_same_v<Plain, AttentionOp>) {
    return {{&op.queries}, {&op.out}};
  } else if constexpr (std::is_same_v<Plain, EncoderAttentionOp>) {
    return {{&op.queries, &op.keys, &op.values}, {&op.out}};
  } else if constexpr (std::is_same_v<Plain, ExpertsOp>) {
    return {{&op.in, &op.routerLogits}, {&op.out}};
  } else {
    static_assert(std::is_same_v<Plain, NormOp> || std::is_same_v<Plain, SliceOp> || std::is_same_v<Plain, ConvOp> ||
                  std::is_same_v<Plain, SelectRowsOp> || std::is_same_v<Plain, FeaturesOp> ||
                  std::is_same_v<Plain, GatherOp> || std::is_same_v<Plain, AllReduceOp> ||
                  std::is_same_v<Plain, FrameFilterOp> || std::is_same_v<Plain, SnakeOp> ||
                  std::is_same_v<Plain, ArrangeOp>);
    return {{&op.in}, {&op.out}};
  }
}

}  // namespace

Operands<ValueId> operandsOf(Op& op) {
  return std::visit([](auto& kind) { return operandsOfKind<ValueId>(kind); }, op);
}

Operands<const ValueId> operandsOf(const Op& op) {
  return std::visit([](const auto& kind) { return operandsOfKind<const ValueId>(kind); }, op);
}

}  // namespace reprise
