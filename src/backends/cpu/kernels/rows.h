#pragma once

#include "backends/cpu/kernels/vector.h"

// Kernels that work on one row at a time.
namespace reprise::cpu::REPRISE_ISA {

constexpr int kVectorsPerBlock = kSliceColumns / kLanes;

// Rounds 32 floats to integers from -127 to 127, and returns their scale.
inline float roundBlock(const float* values, Ints (&codes)[kVectorsPerBlock]) {
  Floats magnitudes = abs(load(values));
  REPRISE_UNROLL
  for (int v = 1; v < kVectorsPerBlock; ++v) magnitudes = max(magnitudes, abs(load(values + v * kLanes)));
  const float magnitude = largest(magnitudes);
  const float inverse = magnitude > 1e-30F ? 127 / magnitude : 0;
  REPRISE_UNROLL
  for (int v = 0; v < kVectorsPerBlock; ++v) codes[v] = roundToBytes(load(values + v * kLanes) * inverse);
  return magnitude / 127;
}

// What a Q6_K group's sum starts from, given the codes of its inputs and their negated sum.
inline int32_t q6kStart(const Ints* codes, int32_t negatedSum) {
  constexpr int kOffset = infoOf(DType::kQ6K).offset;
  if constexpr (!StartsShort<Dot<6>>) return negatedSum * kOffset;
  Ints columns{};
  REPRISE_UNROLL
  for (int v = 0; v < kVectorsPerBlock / 2; ++v) columns += codes[v];
  const int32_t secondPairs = -total((laneNumbers() & 2) != 0 ? columns : Ints{});
  const int32_t firstPairs = negatedSum - secondPairs;
  return ((secondPairs * kOffset) << 16) | ((firstPairs * kOffset) & 0xFFFF);
}

[[gnu::flatten]] inline void quantize(const float* row, int width, InputBlock* blocks, int blockStride) {
  for (int column = 0; column < width; column += kSliceColumns, blocks += blockStride) {
    Ints codes[kVectorsPerBlock];
    blocks->scale = roundBlock(row + column, codes);
    // Each half's sum fits 16 bits, so one pass across the lanes adds up both.
    Ints halves{};
    Ints negatives{};
    REPRISE_UNROLL
    for (int v = 0; v < kVectorsPerBlock; ++v) {
      storeBytes(&blocks->codes[v * kLanes], codes[v]);
      halves -= shiftLeft(codes[v], v < kVectorsPerBlock / 2 ? 0 : 16);
      negatives -= codes[v] & (codes[v] < 0);
    }
    const int32_t both = total(halves);
    const int32_t first = static_cast<int16_t>(both);
    const int32_t second = (both - first) >> 16;
    blocks->negatedHalfSums = {first, second};
    blocks->negatedSum = first + second;
    blocks->signedStart = blocks->negatedSum * Dot<8>::kBias + (Dot<8>::kFlipsWeights ? total(negatives) : 0);
    blocks->q40Start = blocks->negatedSum * infoOf(DType::kQ40).offset + kLift;
    blocks->q6kStarts = {q6kStart(codes, first), q6kStart(codes + kVectorsPerBlock / 2, second)};
  }
}

// The normal distribution's share below x, within 1e-7: formula 26.2.17 of Abramowitz and Stegun.
inline Floats normalShare(Floats x) {
  const Floats t = 1.0F / fma(abs(x), splat(0.2316419F), splat(1.0F));
  Floats series = splat(1.330274429F);
  REPRISE_UNROLL
  for (const float term : {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F})
    series = fma(series, t, splat(term));
  const Floats tail = series * t * exp(fma(x * x, splat(-0.5F), splat(-0.918938533F)));
  return x < 0.0F ? tail : 1.0F - tail;
}

inline Floats activate(Activation activation, Floats x) {
  if (activation == Activation::kNone) return x;
  if (activation == Activation::kReluSquared) return x < 0.0F ? Floats{} : x * x;
  if (activation == Activation::kGelu) return x * normalShare(x);
  if (activation == Activation::kSigmoid) return 1.0F / (1.0F + exp(-x));
  if (activation == Activation::kTanh) return 1.0F - 2.0F / (1.0F + exp(x + x));
  // (1 + tanh(u)) / 2 is the logistic function of 2u, so SiLU and GELU are both x times a logistic.
  const Floats logit = activation == Activation::kSilu ? x : fma(x * x, splat(0.0713548163F), splat(1.59576912F)) * x;
  return x / (1.0F + exp(-logit));
}

[[gnu::flatten]] inline void finish(const FinishArgs& given) {
  const FinishArgs args = given;  // a copy, which no store can change
  forEachVector(args.count, [&](Lanes lanes) {
    const auto plus = [&](Floats x, const float* term) { return term == nullptr ? x : x + lanes.of(term); };
    const Floats y = plus(lanes.of(args.product), args.bias);
    const bool gated = args.gateProduct != nullptr;
    const Floats activated = activate(args.activation, gated ? plus(lanes.of(args.gateProduct), args.gateBias) : y);
    lanes.put(args.out, plus(gated ? activated * y : activated, args.residual));
  });
}

[[gnu::flatten]] inline void pointwise(Pointwise function, const float* in, const float* factor, float* out,
                                       int width) {
  forEachVector(width, [&](Lanes lanes) {
    const Floats y = activate(function.activation, lanes.of(in) * function.innerScale) * function.scale;
    lanes.put(out, factor == nullptr ? y : y * lanes.of(factor));
  });
}

[[gnu::flatten]] inline void normalize(const Norm& norm, const float* in, float* out, int width) {
  const int size = norm.runLength();
  size_t term = 0;
  for (const float* end = in + width; in < end; in += size, out += size) {
    const float* gain = norm.gain.data() + term;
    const float* bias = norm.bias.empty() ? nullptr : norm.bias.data() + term;
    term = term + size == norm.gain.size() ? 0 : term + size;
    const float* centred = in;
    if (norm.kind == Norm::Kind::kLayer) {
      Floats sums{};
      forEachVector(size, [&](Lanes lanes) { sums += lanes.of(in); });
      const float mean = total(sums) / static_cast<float>(size);
      forEachVector(size, [&](Lanes lanes) { lanes.put(out, lanes.of(in) - mean); });
      centred = out;
    }
    Floats squares{};
    forEachVector(size, [&](Lanes lanes) { squares += lanes.of(centred) * lanes.of(centred); });
    const float scale = 1 / __builtin_sqrtf(total(squares) / static_cast<float>(size) + norm.epsilon);
    forEachVector(size, [&](Lanes lanes) {
      const Floats y = lanes.of(centred) * scale * lanes.of(gain);
      lanes.put(out, bias == nullptr ? y : y + lanes.of(bias));
    });
  }
}

[[gnu::flatten]] inline void rotate(const float* in, const float* angles, int pairs, int headDim, float* out,
                                    int width) {
  for (const float* end = in + width; in < end; in += headDim, out += headDim) {
    forEachVector(pairs, [&](Lanes lanes) {
      const Floats cosine = lanes.of(angles);
      const Floats sine = lanes.of(angles + pairs);
      const Floats x = lanes.of(in);
      const Floats y = lanes.of(in + pairs);
      lanes.put(out, x * cosine - y * sine);
      lanes.put(out + pairs, y * cosine + x * sine);
    });
    for (int channel = 2 * pairs; channel < headDim; ++channel) out[channel] = in[channel];
  }
}

[[gnu::flatten]] inline void blend(float a, const float* x, float b, const float* y, float* out, int count) {
  forEachVector(count, [&](Lanes lanes) { lanes.put(out, fma(lanes.of(y), splat(b), lanes.of(x) * a)); });
}

}  // namespace reprise::cpu::REPRISE_ISA
