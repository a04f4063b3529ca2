#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "formats/arrangement.h"
#include "program/step.h"

namespace reprise {

// Indexes into a Program's tables.
enum class ValueId : int32_t {};
inline constexpr ValueId kNoValue{-1};
enum class WeightId : int32_t {};
enum class StateId : int32_t {};
enum class RecurrentId : int32_t {};

// kGelu is the exact one, x * (1 + erf(x / sqrt(2))) / 2.
enum class Activation { kNone, kSilu, kGeluTanh, kSigmoid, kTanh, kReluSquared, kGelu };

// Normalises each run of channels on its own: a whole row, a head or a group. The gain and bias repeat along the row.
struct Norm {
  enum class Kind { kRms, kLayer };
  Kind kind = Kind::kRms;
  float epsilon = 0;
  std::vector<float> gain;
  std::vector<float> bias;  // may be empty
  int run = 0;              // channels, where that is less than the gain's

  int runLength() const { return run > 0 ? run : static_cast<int>(gain.size()); }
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

// The rows that the caller put into StepInputs.
struct InputOp {
  InputId input{};
  ValueId out{};
};

// Where the caller has given a row features, those from `first` on replace it or are added to it. Other rows are
// copied.
struct FeaturesOp {
  enum class Mode { kReplace, kAdd };
  ValueId in{};
  Mode mode = Mode::kReplace;
  int first = 0;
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

// A row as the weights of a linear op ask for it.
struct ArrangeOp {
  ValueId in{};
  std::shared_ptr<const Arrangement> arrangement;
  ValueId out{};
};

struct AddOp {
  ValueId left{};
  ValueId right{};
  ValueId out{};
};

// scale * activation(innerScale * x)
struct Pointwise {
  Activation activation = Activation::kNone;
  float scale = 1;
  float innerScale = 1;
};

// function(in) * factor. A factor of one channel multiplies the whole row.
struct PointwiseOp {
  ValueId in{};
  Pointwise function;
  std::optional<ValueId> factor;
  ValueId out{};
};

// Of every `period` channels, the `count` from `first` on.
struct SliceOp {
  ValueId in{};
  int first = 0;
  int count = 0;
  int period = 0;
  ValueId out{};
};

struct ConcatOp {
  ValueId left{};
  ValueId right{};
  ValueId out{};
};

// Each channel of a row comes from a row nearby, or is zero where that lies outside its sequence's run in the step.
// `in` has a row for each token. So has `out`, or for each output, and then it counts from the output's token.
struct GatherOp {
  struct Source {
    int32_t row = 0;  // relative
    int32_t channel = 0;
  };
  ValueId in{};
  std::vector<Source> sources;
  ValueId out{};
};

// A step's count of rows is fixed, so a signal's row holds several frames side by side. These are the input frames
// that each output frame of a row reads. Only a sequence's run in the step counts, and no state is kept.
struct FrameWindows {
  static constexpr int32_t kNone = std::numeric_limits<int32_t>::min();  // reads as zeros

  int channels = 0;  // of an input frame
  int taps = 0;
  std::vector<int32_t> sources;  // [output frame][tap], counted from the first input frame of the same row
  bool repeatsEdges = false;     // beyond the run lies its first or last frame, and not zeros

  int frames() const { return static_cast<int>(sources.size()) / taps; }
};

// Each output frame is activation(map(its window's frames, side by side)) + residual.
struct FrameConvOp {
  ValueId in{};
  FrameWindows windows;
  Projection projection;  // with no gate
};

// The same for each channel on its own. The output frames of a row take the phases in turn.
struct FrameFilterOp {
  ValueId in{};
  FrameWindows windows;
  std::vector<float> weights;  // [phase][tap][channel]
  std::vector<float> bias;     // may be empty
  ValueId out{};

  int phases() const { return static_cast<int>(weights.size()) / (windows.taps * windows.channels); }
};

// x + magnitude * sin(frequency * x)^2. The terms repeat along the row.
struct SnakeOp {
  ValueId in{};
  std::vector<float> frequencies;
  std::vector<float> magnitudes;
  ValueId out{};
};

// Channels from `first` on, of the row that each token's id picks in a table. The caller has written the table into the
// sequence's slot.
struct LookUpOp {
  RecurrentId table{};
  int tableWidth = 0;
  int first = 0;
  ValueId out{};
};

// scale * cos(rotary position * frequency) for each frequency, then the sines likewise.
struct AnglesOp {
  std::vector<float> frequencies;
  std::vector<int32_t> axes;  // of the position, for each frequency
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

// Attention over the stored keys and values within the state's Reach, this step's included.
struct AttentionOp {
  ValueId queries{};
  StateId state{};
  float scale = 1;
  ValueId out{};
};

// Each row attends to all rows that its sequence has in the step, in fp32. It keeps no state.
struct EncoderAttentionOp {
  ValueId queries{};  // these three are equally wide
  ValueId keys{};
  ValueId values{};
  int headDim = 0;
  float scale = 1;
  ValueId out{};
};

// A causal convolution of each channel on its own. Its state is the inputs of the tokens before.
struct ConvOp {
  static constexpr int kMaxTaps = 16;

  ValueId in{};
  RecurrentId state{};
  int taps = 0;
  std::vector<float> weights;  // [tap][channel], the oldest token's first
  std::vector<float> bias;     // may be empty
  Activation activation = Activation::kNone;
  ValueId out{};
};

// A linear recurrence. Each head keeps a matrix S, and at each token
//   step = clamp(softplus(raw step + stepBias), minStep, maxStep)
//   S = exp(step * rate) * S
//   S += key (x) (step * value)                           in Mamba-2, or
//   S += key (x) (sigmoid(beta) * (value - key . S))      by the gated delta rule
//   out = query . S + skip * value
struct Scan {
  int keyHeads = 0;          // Mamba-2's groups; they divide the heads
  std::vector<float> rates;  // -exp(A_log). These three have an entry for each head
  std::vector<float> stepBias;
  std::vector<float> skip;  // Mamba-2's D; may be empty
  float minStep = 0;
  float maxStep = std::numeric_limits<float>::infinity();
  bool keyHeadsCycle = false;  // head h reads key head h % keyHeads; otherwise neighbours share one

  int heads() const { return static_cast<int>(rates.size()); }
  int keyHeadOf(int head) const { return keyHeadsCycle ? head % keyHeads : head / (heads() / keyHeads); }
};

struct ScanOp {
  ValueId queries{};  // Mamba-2's C, B, x and dt
  ValueId keys{};
  ValueId values{};
  ValueId steps{};
  std::optional<ValueId> betas;  // with these, the delta rule
  RecurrentId state{};
  Scan scan;
  ValueId out{};
};

// How the router's logits become the experts' weights, where that is not a plain softmax.
struct Routing {
  bool sigmoid = false;
  std::vector<float> selectionBias;  // counts in choosing the experts, but not in their weights; may be empty
  std::vector<float> scales;         // on each expert's weight, after renormalising; may be empty
};

struct Expert {
  std::optional<WeightId> gate;
  WeightId up{};
  WeightId down{};
};

// Sums the feed-forward layers of each row's best experts, weighted by the router's scores.
struct ExpertsOp {
  ValueId in{};
  ValueId routerLogits{};
  std::vector<Expert> experts;
  int chosen = 0;
  bool renormalize = false;  // the chosen experts' weights add up to 1
  Activation activation = Activation::kSilu;
  Routing routing;
  ValueId out{};
};

// Keeps only the rows whose logits the step wants.
struct SelectRowsOp {
  ValueId in{};
  ValueId out{};
};

// One rank's end of what joins the ranks of a tensor-parallel Program.
class RankLink {
 public:
  virtual ~RankLink() = default;

  // Every rank calls it at the same op, with its back end's memory and stream. Each gets the sum, added in order of
  // rank.
  virtual void sum(const float* in, float* out, size_t floats, void* stream) = 0;
};

struct AllReduceOp {
  ValueId in{};
  std::shared_ptr<RankLink> link;
  ValueId out{};
};

using Op = std::variant<EmbedOp, InputOp, NormOp, LinearOp, AddOp, PointwiseOp, SliceOp, ConcatOp, AnglesOp, RopeOp,
                        StoreKvOp, AttentionOp, ConvOp, ScanOp, ExpertsOp, SelectRowsOp, FeaturesOp, GatherOp,
                        EncoderAttentionOp, AllReduceOp, FrameConvOp, FrameFilterOp, SnakeOp, LookUpOp, ArrangeOp>;

// An op's operands, for passes that need not know its kind. `Id` is ValueId, or const ValueId for a const op.
template <class Id>
struct Operands {
  std::vector<Id*> reads;
  std::vector<Id*> writes;
};
Operands<ValueId> operandsOf(Op& op);
Operands<const ValueId> operandsOf(const Op& op);

}  // namespace reprise
