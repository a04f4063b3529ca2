#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backends/cuda/device_memory.h"
#include "backends/cuda/kernels/step.h"
#include "base/numbers.h"

namespace reprise::cuda {

// Device memory and its pinned twin on the host.
struct Staged {
  std::byte* device = nullptr;
  std::byte* host = nullptr;
};

// Gives a bound Program all its memory but the pools, and owns it. Without a stream it only counts, and its addresses
// lead nowhere. So measuring and binding are the same code.
class Placer {
 public:
  Placer() = default;
  // `scratchBytes` is what counting has found.
  Placer(Stream& stream, size_t scratchBytes) : stream_(&stream), heap_(stream.device()) {
    scratch_ = work(scratchBytes);
  }

  // Null while counting.
  Stream* stream() const { return stream_; }

  std::byte* weights(size_t bytes) { return allocate(bytes, weightBytes_); }
  std::byte* work(size_t bytes) { return allocate(bytes, workBytes_); }

  std::byte* pinned(size_t bytes) {
    workBytes_ += bytes;
    return stream_ == nullptr ? nullptr : pinned_.emplace_back(bytes).data();
  }
  Staged staged(size_t bytes) { return {work(bytes), pinned(bytes)}; }

  // Null for no values.
  template <class T>
  const T* constant(const std::vector<T>& values) {
    std::byte* place = weights(sizeof(T) * values.size());
    if (stream_ != nullptr && place != nullptr) stream_->upload(place, values.data(), sizeof(T) * values.size());
    return reinterpret_cast<const T*>(place);
  }

  // Ops run one after another, so the scratch of each lies over that of all others.
  void beginOp() { scratchUsed_ = 0; }
  template <class T>
  T* scratch(size_t count) {
    auto* place = offsetBy<T>(scratch_, scratchUsed_);
    scratchUsed_ += roundUp(sizeof(T) * count, DeviceHeap::kAlignment);
    scratchBytes_ = std::max(scratchBytes_, scratchUsed_);
    return place;
  }
  View scratchRows(int rows, int stride) { return {scratch<float>(static_cast<size_t>(rows) * stride), stride}; }

  // Also for an address that leads nowhere.
  template <class T>
  static T* offsetBy(const std::byte* start, size_t bytes) {
    return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(start) + bytes);
  }

  uint64_t weightBytes() const { return weightBytes_; }
  uint64_t workBytes() const { return workBytes_; }
  uint64_t scratchBytes() const { return scratchBytes_; }

 private:
  static std::byte* nowhere() { return offsetBy<std::byte>(nullptr, DeviceHeap::kAlignment); }

  std::byte* allocate(size_t bytes, uint64_t& total) {
    total += roundUp(bytes, DeviceHeap::kAlignment);
    return bytes == 0 ? nullptr : heap_ ? heap_->allocate(bytes) : nowhere();
  }

  Stream* stream_ = nullptr;
  std::optional<DeviceHeap> heap_;
  std::vector<PinnedBuffer> pinned_;
  uint64_t weightBytes_ = 0;
  uint64_t workBytes_ = 0;
  size_t scratchBytes_ = 0;
  size_t scratchUsed_ = 0;
  std::byte* scratch_ = nowhere();
};

}  // namespace reprise::cuda
