#pragma once

#include <functional>
#include <vector>

#include "models/sound/kernels.h"
#include "models/weights.h"

// The blocks that vocoders are written in. A row holds all frames that one frame of the input has grown into.
namespace reprise {

struct Signal {
  Value value;
  int channels = 0;
  // How far away, in rows, the input can lie that a frame depends on.
  double before = 0;
  double after = 0;

  int frames() const { return value.width / channels; }
  // For the result of an op that keeps frames apart.
  Signal with(Value other) const { return {other, other.width / frames(), before, after}; }
};
Signal operator+(Signal left, Signal right);

// An encoder with one input and one exposed value. A row of its result depends on no more input rows to each side than
// these, so a long signal can go through in pieces.
struct SignalProgram {
  Program program;
  int before = 0;
  int after = 0;

  int outputWidth() const { return program[program.exposed.front().value].width; }
};
SignalProgram finishSignal(Signal result);

// A layer of PyTorch's, with or without weight normalisation.
struct ConvShape {
  int outputs = 0;
  int taps = 1;
  int dilation = 1;
  bool causal = false;  // or else centred
  bool bias = true;
};
Signal conv(Signal x, const Weights& layer, ConvShape shape);
Signal transposedConv(Signal x, const Weights& layer, int outputs, Upsampling shape);
// A Linear on each frame.
Signal linearOnFrames(Signal x, const Weights& layer, int outputs, Activation activation = Activation::kNone);

// Builder::filter, where output frame f of a row's `frames` reads input frame sourceOf(f, tap).
struct FilterShape {
  int frames = 0;
  int taps = 0;
  std::function<int(int frame, int tap)> sourceOf;
  bool repeatsEdges = false;
};
Signal filter(Signal x, const FilterShape& shape, std::vector<float> weights, std::vector<float> bias = {});

// SnakeBeta, whose alpha and beta are stored as logarithms.
Signal snake(Signal x, const Weights& layer);

}  // namespace reprise
