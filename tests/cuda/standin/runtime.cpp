#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cuda/launch.h"
#include "cuda/standin/cuda_runtime_api.h"
#include "cuda/standin/grid.h"
#include "cuda/standin/machine.h"

using reprise::cuda::Launch;
using reprise::cuda::standin::Activity;
using reprise::cuda::standin::CaptureFault;
using reprise::cuda::standin::Machine;

inline namespace standin_runtime {

using Work = std::function<void()>;

struct GraphState {
  int device = 0;
  std::shared_ptr<std::vector<Work>> nodes = std::make_shared<std::vector<Work>>();
};

struct StreamState : std::enable_shared_from_this<StreamState> {
  int device = 0;
  std::vector<Work> queue;
  std::optional<GraphState> capture;
  bool invalidated = false;
  std::function<bool()> allJoined;  // of its last collective
  std::mutex running;
};

struct EventState {
  using Time = std::optional<std::chrono::steady_clock::time_point>;
  std::shared_ptr<Time> time = std::make_shared<Time>();
  std::weak_ptr<StreamState> stream;
  bool captured = false;
};

namespace {

constexpr int kPinned = -1;
constexpr int kPageable = -2;
constexpr std::align_val_t kAlignment{256};

struct Allocation {
  size_t bytes;
  int place;  // a device, or kPinned
};

struct World {
  std::recursive_mutex mutex;
  Machine machine;
  Activity activity;
  std::map<const std::byte*, Allocation> allocations;
  std::vector<std::shared_ptr<StreamState>> streams;
  int liveGraphs = 0;
} world;

thread_local int currentDevice = 0;
thread_local StreamState* ownCapture = nullptr;

auto lockWorld() { return std::unique_lock(world.mutex); }

void count(int64_t Activity::*counter, int64_t amount = 1) {
  const auto lock = lockWorld();
  world.activity.*counter += amount;
}

// Allocating or waiting on a thread that captures is refused, and spoils the capture.
bool spoilsCapture() {
  const auto lock = lockWorld();
  if (ownCapture != nullptr) ownCapture->invalidated = true;
  return ownCapture != nullptr;
}

bool hasFault(CaptureFault fault, int device) {
  return world.machine.captureFault == fault &&
         (world.machine.faultyDevice < 0 || world.machine.faultyDevice == device);
}

// Where a range lies. Nothing if it leaves its allocation.
std::optional<int> placeOf(const void* address, size_t bytes) {
  const auto lock = lockWorld();
  const auto* start = static_cast<const std::byte*>(address);
  auto next = world.allocations.upper_bound(start);
  if (next == world.allocations.begin()) return kPageable;
  const auto& [base, allocation] = *--next;
  if (start >= base + allocation.bytes) return kPageable;
  return start + bytes <= base + allocation.bytes ? std::optional(allocation.place) : std::nullopt;
}

void drain(StreamState& stream) {
  const std::lock_guard running(stream.running);
  auto lock = lockWorld();
  const std::vector<Work> queue = std::exchange(stream.queue, {});
  lock.unlock();
  for (const Work& work : queue) work();
}

cudaError_t submit(StreamState& stream, Work work) {
  const auto lock = lockWorld();
  if (stream.invalidated) return cudaErrorStreamCaptureInvalidated;
  (stream.capture ? *stream.capture->nodes : stream.queue).push_back(std::move(work));
  return cudaSuccess;
}

cudaError_t submitKernel(StreamState& stream, Work work) {
  const auto lock = lockWorld();
  if (stream.device != currentDevice) return cudaErrorInvalidResourceHandle;
  if (stream.capture && hasFault(CaptureFault::kAtLaunch, stream.device)) stream.invalidated = true;
  if (!stream.capture) ++world.activity.launches;
  if (stream.allJoined && !stream.allJoined()) ++world.activity.launchesBehindLoneGathers;
  return submit(stream, std::move(work));
}

cudaError_t refuseInCapture(StreamState& stream) {
  const auto lock = lockWorld();
  if (!stream.capture) return cudaSuccess;
  stream.invalidated = true;
  return cudaErrorStreamCaptureUnsupported;
}

cudaError_t allocate(void** memory, size_t bytes, int place) {
  if (spoilsCapture()) return cudaErrorStreamCaptureUnsupported;
  const auto lock = lockWorld();
  if (place != kPinned && (bytes > world.machine.largestAllocation ||
                           reprise::cuda::standin::allocatedBytes(place) + bytes > world.machine.memoryBytes)) {
    return cudaErrorMemoryAllocation;
  }
  // These bits are a NaN, or -1, so that reading what was never written shows.
  *memory = std::memset(::operator new(bytes, kAlignment), 0xFF, bytes);
  world.allocations[static_cast<std::byte*>(*memory)] = {bytes, place};
  ++world.activity.allocations;
  return cudaSuccess;
}

// As in CUDA, it first waits for all work that could use the memory.
cudaError_t release(void* memory) {
  if (spoilsCapture()) return cudaErrorStreamCaptureUnsupported;
  auto lock = lockWorld();
  const int place = world.allocations.at(static_cast<std::byte*>(memory)).place;
  const auto streams = world.streams;
  lock.unlock();
  for (const auto& stream : streams) {
    if (place == kPinned || place == stream->device) drain(*stream);
  }
  lock.lock();
  world.allocations.erase(static_cast<std::byte*>(memory));
  ::operator delete(memory, kAlignment);
  return cudaSuccess;
}

void runKernel(const Launch& launch) {
  count(&Activity::kernelsRun);
  Launch actual = launch;
  if (reprise::cuda::standin::machine().dropsLastBlock && actual.grid.x > 1) --actual.grid.x;
  reprise::cuda::standin::runGrid(actual);
}

}  // namespace

const char* cudaGetErrorString(cudaError_t status) {
  constexpr std::array kTexts = {"no error",
                                 "invalid argument",
                                 "out of memory",
                                 "invalid configuration argument",
                                 "the driver is a stub",
                                 "the driver is insufficient",
                                 "no device",
                                 "invalid device",
                                 "no kernel for this device",
                                 "invalid handle",
                                 "illegal state",
                                 "not permitted while capturing",
                                 "the capture was invalidated",
                                 "the capture belongs to another thread",
                                 "the event was recorded in a capture",
                                 "the PTX is too new"};
  return kTexts.at(status);
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = reprise::cuda::standin::machine().driver;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  const auto lock = lockWorld();
  if (world.machine.driver < CUDART_VERSION) return cudaErrorInsufficientDriver;
  *count = world.machine.devices;
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const auto lock = lockWorld();
  if (device < 0 || device >= world.machine.devices) return cudaErrorInvalidDevice;
  const Machine& machine = world.machine;
  *properties = {"stand-in", machine.capability / 10, machine.capability % 10, 2, machine.sharesHostMemory};
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  int devices = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&devices)) return status;
  if (device < 0 || device >= devices) return cudaErrorInvalidDevice;
  currentDevice = device;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  const auto lock = lockWorld();
  *total = world.machine.memoryBytes;
  *available = *total - reprise::cuda::standin::allocatedBytes(currentDevice);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) { return allocate(memory, bytes, currentDevice); }
cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) { return allocate(memory, bytes, kPinned); }
cudaError_t cudaFree(void* memory) { return release(memory); }
cudaError_t cudaFreeHost(void* memory) { return release(memory); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const auto lock = lockWorld();
  *stream = world.streams.emplace_back(std::make_shared<StreamState>()).get();
  (*stream)->device = currentDevice;
  ++world.activity.streams;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  drain(*stream);
  const auto lock = lockWorld();
  if (ownCapture == stream) ownCapture = nullptr;
  std::erase(world.streams, stream->shared_from_this());
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (const cudaError_t status = refuseInCapture(*stream)) return status;
  if (spoilsCapture()) return cudaErrorStreamCaptureUnsupported;
  count(&Activity::waits);
  drain(*stream);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  const std::optional<int> to = placeOf(target, bytes);
  const std::optional<int> from = placeOf(source, bytes);
  const auto fits = [&](std::optional<int> place, bool host) {
    return host ? place && *place < 0 : place == stream->device;
  };
  if (!fits(to, kind == cudaMemcpyDeviceToHost) || !fits(from, kind == cudaMemcpyHostToDevice)) {
    return cudaErrorInvalidValue;
  }
  // Stricter than CUDA, in which a graph may copy pageable memory, slowly.
  if (to == kPageable || from == kPageable) {
    if (const cudaError_t status = refuseInCapture(*stream)) return status;
  }
  if (from == kPageable) {
    const auto* start = static_cast<const std::byte*>(source);
    return submit(*stream, [target, staged = std::vector(start, start + bytes)] {
      std::memcpy(target, staged.data(), staged.size());
    });
  }
  return submit(*stream, [=] {
    if (kind == cudaMemcpyDeviceToHost) count(&Activity::downloadedBytes, static_cast<int64_t>(bytes));
    std::memcpy(target, source, bytes);
  });
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream) {
  if (placeOf(target, bytes) != stream->device) return cudaErrorInvalidValue;
  return submit(*stream, [=] { std::memset(target, value, bytes); });
}

cudaError_t cudaLaunchKernel(const void* /*entry*/, dim3 grid, dim3 block, void** args, size_t /*shared*/,
                             cudaStream_t stream) {
  // CUDA reads the size of a kernel's arguments from its image. Here `args` points into the Launch, which has it.
  Launch launch = *reinterpret_cast<const Launch*>(reinterpret_cast<const std::byte*>(args) - offsetof(Launch, args));
  const auto within = [](unsigned size, unsigned most) { return size >= 1 && size <= most; };
  if (!within(grid.x, INT32_MAX) || !within(grid.y, 65535) || !within(grid.z, 65535) || !within(block.x, 1024) ||
      launch.argsBytes > 4096) {
    return cudaErrorInvalidConfiguration;
  }
  if (reprise::cuda::standin::machine().lacksKernels) return cudaErrorNoKernelImageForDevice;
  const auto* start = static_cast<const std::byte*>(launch.args);
  return submitKernel(*stream, [launch, copy = std::vector(start, start + launch.argsBytes)]() mutable {
    launch.args = copy.data();
    runKernel(launch);
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const auto lock = lockWorld();
  if (stream->capture) return cudaErrorIllegalState;
  ++world.activity.captures;
  if (hasFault(CaptureFault::kAtBegin, stream->device)) return cudaErrorStreamCaptureUnsupported;
  stream->capture = GraphState{stream->device};
  ownCapture = stream;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const auto lock = lockWorld();
  *status = stream->capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto lock = lockWorld();
  if (!stream->capture) return cudaErrorIllegalState;
  if (ownCapture != stream) return cudaErrorStreamCaptureWrongThread;
  ownCapture = nullptr;
  const GraphState recorded = *std::exchange(stream->capture, std::nullopt);
  if (std::exchange(stream->invalidated, false)) return cudaErrorStreamCaptureInvalidated;
  *graph = new GraphState(recorded);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* instance, cudaGraph_t graph, unsigned long long /*flags*/) {
  const auto lock = lockWorld();
  if (hasFault(CaptureFault::kAtInstantiation, graph->device)) return cudaErrorMemoryAllocation;
  *instance = new GraphState(*graph);
  ++world.liveGraphs;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  if (instance == nullptr || instance->device != stream->device) return cudaErrorInvalidValue;
  if (const cudaError_t status = refuseInCapture(*stream)) return status;
  count(&Activity::graphLaunches);
  return submit(*stream, [nodes = instance->nodes] {
    for (const Work& node : *nodes) node();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  const auto lock = lockWorld();
  --world.liveGraphs;
  return cudaGraphDestroy(instance);
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  *event = new EventState;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->stream = stream->weak_from_this();
  const auto lock = lockWorld();
  event->captured = stream->capture.has_value();
  return submit(*stream, [time = event->time] { *time = std::chrono::steady_clock::now(); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (spoilsCapture()) return cudaErrorStreamCaptureUnsupported;
  if (event->captured) return cudaErrorCapturedEvent;
  count(&Activity::waits);
  if (const auto stream = event->stream.lock()) drain(*stream);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!*start->time || !*end->time) return cudaErrorInvalidResourceHandle;
  *milliseconds = std::chrono::duration<float, std::milli>(**end->time - **start->time).count();
  return cudaSuccess;
}

}  // namespace standin_runtime

namespace reprise::cuda::standin {

void ScopedMachine::set(const Machine& machine) {
  const auto lock = lockWorld();
  world.machine = machine;
  world.activity = {};
}

Machine machine() {
  const auto lock = lockWorld();
  return world.machine;
}

Activity activity() {
  const auto lock = lockWorld();
  return world.activity;
}

int liveGraphs() {
  const auto lock = lockWorld();
  return world.liveGraphs;
}

size_t allocatedBytes(int device) {
  const auto lock = lockWorld();
  size_t bytes = 0;
  for (const auto& [start, allocation] : world.allocations) bytes += allocation.place == device ? allocation.bytes : 0;
  return bytes;
}

bool enqueue(void* stream, std::function<void()> work, std::function<bool()> allJoined) {
  const auto lock = lockWorld();
  StreamState& state = *static_cast<cudaStream_t>(stream);
  const cudaError_t status = submitKernel(state, std::move(work));
  state.allJoined = std::move(allJoined);
  return status == cudaSuccess;
}

}  // namespace reprise::cuda::standin
