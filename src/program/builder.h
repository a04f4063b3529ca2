#pragma once

#include <map>
#include <string>
#include <vector>

#include "program/precision.h"
#include "program/program.h"

namespace reprise {

class Builder;

// An activation while a Program is being written.
struct Value {
  Builder* builder = nullptr;
  ValueId id{};
  int width = 0;
};
Value operator+(Value left, Value right);
Value operator*(Value x, Value factor);  // a factor of one channel multiplies the whole row
Value operator*(Value x, float scale);

struct LinearWeights {
  Matrix matrix;
  std::vector<float> bias;  // may be empty
  WeightRole role = WeightRole::kMatrix;
};

struct ExpertWeights {
  std::optional<Matrix> gate;
  Matrix up;
  Matrix down;
};

struct Rope {
  int headDim = 0;
  std::vector<float> frequencies;  // radians per position, one for each rotated pair
  float scale = 1;                 // on the cosines and sines
  std::vector<int32_t> axes;       // of the RotaryPosition, for each frequency; empty for the first throughout
  bool operator==(const Rope&) const = default;
};

struct AttentionShape {
  int headDim = 0;
  float scale = 1;  // on the scores
  int window = 0;   // as in Reach
};

struct ConvWeights {
  std::vector<float> weights;  // [channel][tap], as PyTorch stores them
  std::vector<float> bias;     // may be empty
};

// Writes a Program, one plain step at a time; `finish` does the fusing. Shapes that do not fit throw.
class Builder {
 public:
  explicit Builder(Precision precision) : precision_(precision) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Value embedTokens(const Matrix& table);
  Value embedPositions(const Matrix& table);
  // A row for each token, which the caller gives through StepInputs::input.
  Value input(int width);
  // x, but in the rows that the caller gives features (StepInputs::setFeatures), those in its place, or added to it.
  // Each call takes the next x.width of a row's features.
  Value replaceByFeatures(Value x);
  Value addFeatures(Value x);
  Value norm(Value x, Norm norm);
  Value linear(Value x, LinearWeights weights, Activation activation = Activation::kNone);
  // activation(gate(x)) * up(x)
  Value gatedLinear(Value x, LinearWeights gate, LinearWeights up, Activation activation);
  Value add(Value left, Value right);
  // function(x) * factor. A soft cap at c is {Activation::kTanh, c, 1 / c}.
  Value pointwise(Value x, Pointwise function, std::optional<Value> factor = std::nullopt);
  // `count` channels from `first` on; with a period, those of every `period` channels.
  Value slice(Value x, int first, int count, int period = 0);
  Value concat(Value left, Value right);
  // A convolution along each sequence's frames, padded with taps / 2 zeros. The matrix is [out][in][tap], as PyTorch
  // stores it. A step's count of rows is fixed, so a row holds several frames side by side, a multiple of the stride.
  Value conv1d(Value x, const LinearWeights& weights, int taps, int stride, Activation activation);
  // Any convolution over the frames of x's rows. The matrix is [out][tap][in].
  Value convolve(Value x, FrameWindows windows, LinearWeights weights, Activation activation = Activation::kNone);
  // The same for each channel on its own. The weights are [phase][tap][channel].
  Value filter(Value x, FrameWindows windows, std::vector<float> weights, std::vector<float> bias = {});
  // x * gain + shift, and x + magnitude * sin(frequency * x)^2. The terms repeat along the row.
  Value scale(Value x, std::vector<float> gains, std::vector<float> shifts = {});
  Value snake(Value x, std::vector<float> frequencies, std::vector<float> magnitudes);
  // A table of floats that the caller can change between steps, in a Program with no recurrent layers. It is the start
  // of a sequence's slot, row after row, on every back end: Executable::writeState fills it.
  void declareTable(int rows, int width);
  // `count` channels from `first` on, of the table's row that each token's id picks.
  Value lookUp(int first, int count);
  // Each `count` consecutive rows of an encoder, side by side. The result, and all that is made of it, has a row for
  // each output, and can go through no op that mixes rows.
  Value mergeRows(Value x, int count);
  Value rope(Value x, const Rope& rope);
  // Rope by the caller's own angles: a row of n cosines and then n sines.
  Value rotate(Value x, Value angles, int headDim);
  // Declares the layer's state. The counts of heads follow from the widths.
  Value attention(Value queries, Value keys, Value values, AttentionShape shape);
  // The two halves of `attention`, for layers that read an earlier layer's state.
  StateId storeKv(Value keys, Value values, int headDim, int window);
  Value attend(Value queries, StateId state, float scale);
  // For `attend`: `tokens` keys and values of another sequence, which an encoder's `storeKv` has written and the caller
  // has copied here, page by page. They are a page group of their own, after the global one.
  StateId crossState(int kvHeads, int headDim, int tokens);
  // Each row attends to all rows of its sequence, with no state.
  Value encoderAttention(Value queries, Value keys, Value values, int headDim, float scale);
  Value causalConv(Value x, const ConvWeights& weights, Activation activation);
  // Mamba-2's, with its own names.
  Value stateScan(Value x, Value b, Value c, Value dt, Scan scan);
  // Brings each head's queries and keys to unit length, and scales the queries by 1 / sqrt(their size), as published.
  // `a` and `beta` are raw: the op applies the softplus and the sigmoid.
  Value deltaRule(Value queries, Value keys, Value values, Value a, Value beta, Scan scan);
  Value experts(Value x, Value routerLogits, const std::vector<ExpertWeights>& experts, int chosen, bool renormalize,
                Activation activation, Routing routing = {});

  // Keeps these rows of a value for Executable::exposed. No bit of any result changes, but all that leads to a value
  // exposed for every token is computed for every token.
  ExposedId expose(Value x, Rows rows);

  // Ends the program. The builder is empty afterwards.
  Program finish(Value logits);
  // Ends an encoder, which has no logits: its results are what it exposes and stores.
  Program finish();

 private:
  Value newValue(int64_t width);
  WeightId addWeight(const Matrix& matrix, WeightRole role);
  Affine addAffine(Value x, LinearWeights weights);
  // Gives the weights their own integers, and returns x as they then take it.
  Value arrangeFor(Value x, LinearWeights& weights);
  Value embed(const Matrix& table, WeightRole role, EmbedOp::Key key);
  Value features(Value x, FeaturesOp::Mode mode);
  Value gather(Value x, std::vector<GatherOp::Source> sources);
  Program takeProgram();
  Value scan(Value queries, Value keys, Value values, Value steps, std::optional<ValueId> betas, Scan scan);
  RecurrentId addRecurrent(RecurrentState state);
  ValueId anglesFor(const Rope& rope);

  Precision precision_;
  Program program_;
  std::map<std::string, WeightId> weightsByView_;  // so that tied matrices are held once
  std::vector<std::pair<Rope, ValueId>> angles_;
  int tableWidth_ = 0;
};

}  // namespace reprise
