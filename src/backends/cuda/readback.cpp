#include "backends/cuda/readback.h"

#include <algorithm>

#include "base/error.h"
#include "base/numbers.h"
#include "program/arena.h"

namespace reprise::cuda {
namespace {

int strideOf(int vocabularySize) { return roundUp(vocabularySize, ArenaPlan::kRowAlignment); }

}  // namespace

Readback::Readback(Stream& stream, int vocabularySize, int maxOutputs)
    : stream_(stream),
      vocabularySize_(vocabularySize),
      stride_(strideOf(vocabularySize)),
      maxOutputs_(vocabularySize > 0 ? maxOutputs : 0),
      logits_(sizeof(float) * stride_ * maxOutputs_),
      hostOrders_(sizeof(RowOrder) * maxOutputs_),
      hostPicks_(sizeof(Picked) * maxOutputs_),
      deviceOrders_(stream.device(), hostOrders_.size()),
      devicePicks_(stream.device(), hostPicks_.size()) {
  orders_.reserve(maxOutputs_);
}

uint64_t Readback::bytesFor(int vocabularySize, int maxOutputs) {
  return (sizeof(float) * strideOf(vocabularySize) + 3 * sizeof(RowOrder) + 2 * sizeof(Picked)) * maxOutputs;
}

void Readback::order(int output, const PickOrder& order) {
  if (output >= maxOutputs_ || output <= (orders_.empty() ? -1 : orders_.back().output) || order.logprobs < 0 ||
      order.logprobs > kMaxPickedLogprobs) {
    fail(ErrorKind::kInternal, "no token can be picked for output {}.", output);
  }
  orders_.push_back({output, order});
}

void Readback::enqueuePicks(const float* deviceLogits) {
  std::ranges::copy(orders_, hostOrders_.as<RowOrder>());
  stream_.upload(deviceOrders_.data(), hostOrders_.data(), sizeof(RowOrder) * orders_.size());
  stream_.launch(
      pickKernel(), {static_cast<int>(orders_.size())}, kPickThreads,
      PickArgs{deviceLogits, stride_, vocabularySize_, deviceOrders_.as<RowOrder>(), devicePicks_.as<Picked>()});
  const int first = orders_.front().output;
  stream_.download(hostPicks_.as<Picked>() + first, devicePicks_.as<Picked>() + first,
                   sizeof(Picked) * (orders_.back().output + 1 - first));
}

void Readback::enqueue(const float* deviceLogits, int stride, int outputs) {
  if (vocabularySize_ == 0) return;
  if (stride != stride_ || (!orders_.empty() && orders_.back().output >= outputs)) {
    clear();
    fail(ErrorKind::kInternal, "the step's logits are not those that were expected.");
  }
  if (!orders_.empty()) enqueuePicks(deviceLogits);

  // The rows between those that stay on the device.
  size_t first = 0;
  const auto downloadUpTo = [&](size_t end) {
    stream_.download(logits_.as<float>() + first * stride, deviceLogits + first * stride,
                     sizeof(float) * (end - first) * stride);
    first = end + 1;
  };
  for (const auto& [output, order] : orders_) {
    if (!order.keepsLogits) downloadUpTo(output);
  }
  downloadUpTo(outputs);
  clear();
}

}  // namespace reprise::cuda
