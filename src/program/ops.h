#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

namespace reprise {

// Indexes into a Program's tables.
enum class ValueId : int32_t {};
enum class WeightId : int32_t {};
enum class StateId : int32_t {};

enum class Activation { kNone, kSilu, kGeluTanh };

// Normalises each run of gain.size() channels on its own: a whole row, or one head.
struct Norm {
  enum class Kind { kRms, kLayer };
  Kind kind = Kind::kRms;
  float epsilon = 0;
  std::vector<float> gain;
  std::vector<float> bias;  // may be empty
};

// W x + bias
struct Affine {
  WeightId weight{};
  std::vector<float> bias;  // may be empty
};

// out = activation(map(x)) + residual, or with a gate, activation(gate(x)) * map(x) + residual.
struct Projection {
  Affine map;
  std::optional<Affine> gate;
  Activation activation = Activation::kNone;
  std::optional<ValueId> residual;
  ValueId out{};
};

// The table's row for each token's id or position.
struct EmbedOp {
  enum class Key { kToken, kPosition };
  WeightId table{};
  Key key = Key::kToken;
  ValueId out{};
};

struct NormOp {
  ValueId in{};
  Norm norm;
  ValueId out{};
};

// Projections of one input, which is normalised first if there is a norm.
struct LinearOp {
  ValueId in{};
  std::optional<Norm> norm;
  std::vector<Projection> projections;
};

struct AddOp {
  ValueId left{};
  ValueId right{};
  ValueId out{};
};

// scale * cos(position * frequency) for each frequency, then the sines likewise.
struct AnglesOp {
  std::vector<float> frequencies;
  float scale = 1;
  ValueId out{};
};

// Rotates channel i of each head with channel i + n, for the n angles. Channels from 2n on pass through.
struct RopeOp {
  ValueId in{};
  ValueId angles{};
  int headDim = 0;
  ValueId out{};
};

// Writes each row's keys and values into its sequence's pages.
struct StoreKvOp {
  ValueId keys{};
  ValueId values{};
  StateId state{};
};

// Causal attention over the stored keys and values, this step's included.
struct AttentionOp {
  ValueId queries{};
  StateId state{};
  float scale = 1;
  ValueId out{};
};

struct Expert {
  WeightId gate{};
  WeightId up{};
  WeightId down{};
};

// Sums the gated feed-forward layers of each row's best experts, weighted by the softmax of the router's logits.
struct ExpertsOp {
  ValueId in{};
  ValueId routerLogits{};
  std::vector<Expert> experts;
  int chosen = 0;
  bool renormalize = false;  // the chosen experts' weights add up to 1
  Activation activation = Activation::kSilu;
  ValueId out{};
};

// Keeps only the rows whose logits the step wants.
struct SelectRowsOp {
  ValueId in{};
  ValueId out{};
};

using Op =
    std::variant<EmbedOp, NormOp, LinearOp, AddOp, AnglesOp, RopeOp, StoreKvOp, AttentionOp, ExpertsOp, SelectRowsOp>;

// An op's operands, for passes that need not know its kind. `Id` is ValueId, or const ValueId for a const op.
template <class Id>
struct Operands {
  std::vector<Id*> reads;
  std::vector<Id*> writes;
};
Operands<ValueId> operandsOf(Op& op);
Operands<const ValueId> operandsOf(const Op& op);

}  // namespace reprise
