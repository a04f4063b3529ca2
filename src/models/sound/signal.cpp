#include "models/sound/signal.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "models/conv_weights.h"

namespace reprise {
namespace {

// Narrower layers hold few of a vocoder's weights, and lie so near the waveform that rounding is noise in it.
constexpr int kNarrowestQuantized = 256;

WeightRole roleOf(int inputs, int outputs) {
  return std::min(inputs, outputs) < kNarrowestQuantized ? WeightRole::kExact : WeightRole::kMatrix;
}

// Lists the windows, and widens the signal's reach by theirs.
FrameWindows windowsOver(Signal& x, const FilterShape& shape) {
  FrameWindows windows{x.channels, shape.taps, {}, shape.repeatsEdges};
  double before = 0;
  double after = 0;
  for (int frame = 0; frame < shape.frames; ++frame) {
    for (int tap = 0; tap < shape.taps; ++tap) {
      const int source = windows.sources.emplace_back(shape.sourceOf(frame, tap));
      const double ahead = static_cast<double>(source) / x.frames() - static_cast<double>(frame) / shape.frames;
      before = std::max(before, -ahead);
      after = std::max(after, ahead);
    }
  }
  x.before += before;
  x.after += after;
  return windows;
}

Signal convolve(Signal x, int taps, int dilation, int first, LinearWeights weights,
                Activation activation = Activation::kNone) {
  FrameWindows windows =
      windowsOver(x, {x.frames(), taps, [&](int frame, int tap) { return frame + first + tap * dilation; }});
  return x.with(x.value.builder->convolve(x.value, std::move(windows), std::move(weights), activation));
}

// A kernel of three axes as a matrix, and with weight normalisation the lengths of its rows.
std::pair<Matrix, std::optional<Matrix>> readKernel(const Weights& layer, int64_t rows, int64_t middle, int64_t taps) {
  if (!layer.has(".weight_v")) return {kernelMatrix(layer, ".weight", {rows, middle, taps}), std::nullopt};
  return {kernelMatrix(layer, ".weight_v", {rows, middle, taps}), kernelMatrix(layer, ".weight_g", {rows, 1, 1})};
}

}  // namespace

Signal operator+(Signal left, Signal right) {
  return {left.value + right.value, left.channels, std::max(left.before, right.before),
          std::max(left.after, right.after)};
}

SignalProgram finishSignal(Signal result) {
  // A sum of fractions may miss a whole number by a rounding.
  constexpr double kSlack = 1e-9;
  Builder& b = *result.value.builder;
  b.expose(result.value, Rows::kTokens);
  const double lastFrame = 1 - 1.0 / result.frames();
  return {b.finish(), static_cast<int>(std::ceil(result.before - kSlack)),
          static_cast<int>(lastFrame + result.after + kSlack)};
}

Signal conv(Signal x, const Weights& layer, ConvShape shape) {
  const auto [stored, lengths] = readKernel(layer, shape.outputs, x.channels, shape.taps);
  const int span = (shape.taps - 1) * shape.dilation;
  return convolve(x, shape.taps, shape.dilation, shape.causal ? -span : -span / 2,
                  {withTapsOutermost(lengths ? withRowLengths(stored, *lengths) : stored, shape.taps),
                   layer.bias(shape.outputs, shape.bias), roleOf(x.channels, shape.outputs)});
}

Signal transposedConv(Signal x, const Weights& layer, int outputs, Upsampling shape) {
  const auto [stored, lengths] = readKernel(layer, x.channels, outputs, shape.taps);
  const std::vector<float> once = layer.bias(outputs, true);
  std::vector<float> bias;
  for (int frame = 0; frame < shape.stride; ++frame) bias.insert(bias.end(), once.begin(), once.end());
  Signal y = convolve(
      x, shape.last() - shape.first() + 1, 1, shape.first(),
      {asPlainKernel(stored, shape, lengths ? &*lengths : nullptr), std::move(bias), roleOf(x.channels, outputs)});
  // The last of the frames that came out together lies after their window's place.
  y.before += (1 - 1.0 / shape.stride) / y.frames();
  y.channels = outputs;
  return y;
}

Signal linearOnFrames(Signal x, const Weights& layer, int outputs, Activation activation) {
  return convolve(x, 1, 1, 0, layer.linear(outputs, x.channels, true, roleOf(x.channels, outputs)), activation);
}

Signal filter(Signal x, const FilterShape& shape, std::vector<float> weights, std::vector<float> bias) {
  FrameWindows windows = windowsOver(x, shape);
  x.value = x.value.builder->filter(x.value, std::move(windows), std::move(weights), std::move(bias));
  return x;
}

Signal snake(Signal x, const Weights& layer) {
  std::vector<float> frequencies = layer.values(".alpha", {x.channels});
  std::vector<float> magnitudes = layer.values(".beta", {x.channels});
  for (float& frequency : frequencies) frequency = std::exp(frequency);
  for (float& magnitude : magnitudes) magnitude = 1 / (std::exp(magnitude) + 1e-9F);
  return x.with(x.value.builder->snake(x.value, std::move(frequencies), std::move(magnitudes)));
}

}  // namespace reprise
