#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "backends/cuda/launch.h"

// What the back end needs of the CUDA runtime, without its headers. A call that fails throws an Error.
namespace reprise::cuda {

struct DeviceInfo {
  std::string name;
  int capability = 0;  // 87 for sm_87
  int multiprocessors = 0;
  bool sharesHostMemory = false;  // as on a Jetson
};

// At least 1. With no driver or no card, it throws the reason.
int deviceCount();
DeviceInfo deviceInfo(int device);
// The free bytes of a device. Empty where they are the host's.
std::optional<uint64_t> ownMemory(int device);
// For libraries that work on the calling thread's device. The classes here see to it themselves.
void useDevice(int device);

// Gives a resource back to the runtime.
struct Release {
  void (*function)(void*) = nullptr;
  void operator()(void* resource) const { function(resource); }
};
using Resource = std::unique_ptr<void, Release>;

// Both kinds start with any content, and are aligned to 256 bytes.
class Memory {
 public:
  std::byte* data() const { return static_cast<std::byte*>(resource_.get()); }
  size_t size() const { return size_; }
  template <class T>
  T* as() const {
    return static_cast<T*>(resource_.get());
  }

 protected:
  Memory() = default;
  Memory(Resource resource, size_t size) : resource_(std::move(resource)), size_(size) {}

 private:
  Resource resource_;
  size_t size_ = 0;
};

class DeviceBuffer : public Memory {
 public:
  DeviceBuffer() = default;
  DeviceBuffer(int device, size_t bytes);
};

// Host memory that a stream copies while the host goes on.
class PinnedBuffer : public Memory {
 public:
  PinnedBuffer() = default;
  explicit PinnedBuffer(size_t bytes);
};

// These two are for a stream of the calling thread's device, of which only the handle is at hand.
void launchOn(void* stream, const Launch& launch);
bool isCapturing(void* stream);

// Captured work, ready to launch.
class Graph {
  friend class Stream;
  Resource instance_;
};

// A queue of work on one device, which runs beside all others. Only `synchronize` is sure to wait: until then, leave
// the pinned source of an upload alone, and do not read the target of a download. Other host memory may be reused as
// soon as `upload` returns.
class Stream {
 public:
  explicit Stream(int device);

  int device() const { return device_; }
  void* handle() const { return stream_.get(); }  // the cudaStream_t

  void upload(void* target, const void* source, size_t bytes);
  void download(void* target, const void* source, size_t bytes);
  void copy(void* target, const void* source, size_t bytes);
  void zero(void* target, size_t bytes);
  void launch(const Launch& launch);
  void launch(const Graph& graph);
  template <class Args>
  void launch(Kernel<Args> kernel, Grid grid, int threads, const Args& args) {
    launch(Launch{kernel.entry, grid, threads, &args, sizeof args});
  }
  void synchronize();

  // Between these, work is recorded and not run, and this thread may neither allocate nor wait. The stream is usable
  // again after `endCapture`, even where that throws.
  void beginCapture();
  Graph endCapture();

 private:
  int device_;
  Resource stream_;
};

// A point in a stream's work.
class Event {
 public:
  explicit Event(int device);

  void record(Stream& stream);
  // Waits until the stream gets here.
  double secondsSince(const Event& earlier) const;

 private:
  Resource event_;
};

}  // namespace reprise::cuda
