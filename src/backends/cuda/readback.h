#pragma once

#include <vector>

#include "backends/cuda/kernels/pick.h"
#include "backends/cuda/runtime.h"
#include "program/backend.h"
#include "program/token_picker.h"

namespace reprise::cuda {

// Brings a step's results to the host: for each output its logits, or just the token that was ordered.
class Readback : public TokenPicker {
 public:
  // An encoder has a vocabulary of 0.
  Readback(Stream& stream, int vocabularySize, int maxOutputs);
  static uint64_t bytesFor(int vocabularySize, int maxOutputs);

  // After the step's kernels. The results are there once the stream has been synchronised.
  void enqueue(const float* deviceLogits, int stride, int outputs);
  Logits logits() const { return {logits_.as<float>(), vocabularySize_, stride_}; }

  void order(int output, const PickOrder& order) override;
  void clear() override { orders_.clear(); }
  const Picked& picked(int output) const override { return hostPicks_.as<Picked>()[output]; }

 private:
  void enqueuePicks(const float* deviceLogits);

  Stream& stream_;
  int vocabularySize_;
  int stride_;
  int maxOutputs_;
  std::vector<RowOrder> orders_;  // by ascending output
  PinnedBuffer logits_;
  PinnedBuffer hostOrders_;
  PinnedBuffer hostPicks_;
  DeviceBuffer deviceOrders_;
  DeviceBuffer devicePicks_;
};

}  // namespace reprise::cuda
