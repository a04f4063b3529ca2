#include "backends/cuda/runtime.h"

#include <cuda_runtime_api.h>

#include <string_view>

#include "base/error.h"
#include "base/numbers.h"

namespace reprise::cuda {
namespace {

struct Remedy {
  ErrorKind kind;
  std::string_view fix;
};

Remedy remedyFor(cudaError_t status) {
  switch (status) {
    case cudaErrorStubLibrary:
      return {ErrorKind::kUnsupported, "Install NVIDIA's driver, or use --device cpu."};
    case cudaErrorNoDevice:
      return {ErrorKind::kUnsupported, "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu."};
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:  // the driver is older than nvcc, and cannot compile for the card itself
      return {ErrorKind::kUnsupported, "Add this card to REPRISE_CUDA_ARCHITECTURES and rebuild, or use --device cpu."};
    case cudaErrorMemoryAllocation:
      return {ErrorKind::kCapacity, "Lower --memory or --context, or stop other programs that use the GPU."};
    default:
      return {ErrorKind::kInternal, "Use --device cpu if it happens again."};
  }
}

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  // Or a library that looks at the thread's last error would take this one for its own.
  cudaGetLastError();
  const Remedy remedy = remedyFor(status);
  fail(remedy.kind, "CUDA could not {}: {}. {}", action, cudaGetErrorString(status), remedy.fix);
}

// The runtime has one status for no driver and for an old one, which is the one that its owner must hear of.
[[noreturn]] void failForDriver() {
  int version = 0;
  cudaDriverGetVersion(&version);
  if (version == 0) {
    fail(ErrorKind::kUnsupported,
         "CUDA needs NVIDIA's driver, which is not installed. Install it, or use --device cpu.");
  }
  fail(ErrorKind::kInternal,
       "NVIDIA's driver is for CUDA {}.{}, but this program was built with CUDA {}. Update the driver, rebuild with an "
       "older nvcc, or use --device cpu.",
       version / 1000, version % 1000 / 10, CUDART_VERSION / 1000);
}

// Nothing can be done about a failure to release.
template <class Handle, cudaError_t (*destroy)(Handle)>
Resource own(Handle handle) {
  return {handle, {[](void* resource) { destroy(static_cast<Handle>(resource)); }}};
}

cudaStream_t enter(const Stream& stream) {
  useDevice(stream.device());
  return static_cast<cudaStream_t>(stream.handle());
}

Resource allocateOnDevice(int device, size_t bytes) {
  if (bytes == 0) return {};
  useDevice(device);
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), fmt::format("allocate {} on GPU {}", formatBytes(bytes), device));
  return own<void*, cudaFree>(memory);
}

Resource allocatePinned(size_t bytes) {
  if (bytes == 0) return {};
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable), fmt::format("pin {} of memory", formatBytes(bytes)));
  return own<void*, cudaFreeHost>(memory);
}

}  // namespace

int deviceCount() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) failForDriver();
  check(status == cudaSuccess && count == 0 ? cudaErrorNoDevice : status, "find a GPU");
  return count;
}

DeviceInfo deviceInfo(int device) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "describe the GPU");
  return {.name = properties.name,
          .capability = 10 * properties.major + properties.minor,
          .multiprocessors = properties.multiProcessorCount,
          .sharesHostMemory = properties.integrated != 0};
}

std::optional<uint64_t> ownMemory(int device) {
  if (deviceInfo(device).sharesHostMemory) return std::nullopt;
  useDevice(device);
  size_t available = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&available, &total), "measure the GPU's memory");
  return available;
}

void useDevice(int device) { check(cudaSetDevice(device), "open the GPU"); }

DeviceBuffer::DeviceBuffer(int device, size_t bytes) : Memory(allocateOnDevice(device, bytes), bytes) {}

PinnedBuffer::PinnedBuffer(size_t bytes) : Memory(allocatePinned(bytes), bytes) {}

Stream::Stream(int device) : device_(device) {
  useDevice(device);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  stream_ = own<cudaStream_t, cudaStreamDestroy>(stream);
}

void Stream::upload(void* target, const void* source, size_t bytes) {
  if (bytes > 0) check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyHostToDevice, enter(*this)), "upload");
}

void Stream::download(void* target, const void* source, size_t bytes) {
  if (bytes > 0) check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToHost, enter(*this)), "download");
}

void Stream::copy(void* target, const void* source, size_t bytes) {
  if (bytes > 0) check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToDevice, enter(*this)), "copy");
}

void Stream::zero(void* target, size_t bytes) {
  if (bytes > 0) check(cudaMemsetAsync(target, 0, bytes, enter(*this)), "clear memory");
}

void launchOn(void* stream, const Launch& launch) {
  const dim3 grid(launch.grid.x, launch.grid.y, launch.grid.z);
  // The list of arguments is the Launch's own field, by which the stand-in finds their size.
  void** args = const_cast<void**>(&launch.args);
  check(cudaLaunchKernel(launch.entry, grid, dim3(launch.threads), args, 0, static_cast<cudaStream_t>(stream)),
        "launch a kernel");
}

bool isCapturing(void* stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(static_cast<cudaStream_t>(stream), &status), "look at a stream");
  return status != cudaStreamCaptureStatusNone;
}

void Stream::launch(const Launch& launch) { launchOn(enter(*this), launch); }

void Stream::launch(const Graph& graph) {
  check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph.instance_.get()), enter(*this)), "launch a graph");
}

void Stream::synchronize() { check(cudaStreamSynchronize(enter(*this)), "finish its work"); }

void Stream::beginCapture() {
  // The global mode would forbid the threads of other lanes to allocate and wait.
  check(cudaStreamBeginCapture(enter(*this), cudaStreamCaptureModeThreadLocal), "begin a capture");
}

Graph Stream::endCapture() {
  cudaGraph_t recorded = nullptr;
  check(cudaStreamEndCapture(enter(*this), &recorded), "end a capture");
  const Resource recording = own<cudaGraph_t, cudaGraphDestroy>(recorded);
  cudaGraphExec_t instance = nullptr;
  check(cudaGraphInstantiateWithFlags(&instance, recorded, 0), "instantiate a graph");
  Graph graph;
  graph.instance_ = own<cudaGraphExec_t, cudaGraphExecDestroy>(instance);
  return graph;
}

Event::Event(int device) {
  useDevice(device);
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "make an event");
  event_ = own<cudaEvent_t, cudaEventDestroy>(event);
}

void Event::record(Stream& stream) {
  check(cudaEventRecord(static_cast<cudaEvent_t>(event_.get()), enter(stream)), "record an event");
}

double Event::secondsSince(const Event& earlier) const {
  const auto event = static_cast<cudaEvent_t>(event_.get());
  check(cudaEventSynchronize(event), "finish its work");
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, static_cast<cudaEvent_t>(earlier.event_.get()), event), "time its work");
  return milliseconds / 1e3;
}

}  // namespace reprise::cuda
