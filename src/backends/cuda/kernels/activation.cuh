#pragma once

#include "backends/cuda/kernels/device.cuh"
#include "program/ops.h"

namespace reprise::cuda {

REPRISE_DEVICE float sigmoid(float x) { return 1 / (1 + expf(-x)); }

REPRISE_DEVICE float activate(Activation activation, float x) {
  if (activation == Activation::kNone) return x;
  if (activation == Activation::kReluSquared) return x < 0 ? 0 : x * x;
  if (activation == Activation::kTanh) return tanhf(x);
  if (activation == Activation::kGelu) return 0.5F * x * (1 + erff(0.70710678F * x));
  // (1 + tanh(u)) / 2 is the logistic function of 2u.
  const float logit = activation == Activation::kGeluTanh ? fmaf(x * x, 0.0713548163F, 1.59576912F) * x : x;
  return (activation == Activation::kSigmoid ? 1 : x) * sigmoid(logit);
}

}  // namespace reprise::cuda
