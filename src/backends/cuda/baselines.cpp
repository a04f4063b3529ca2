#include "backends/cuda/baselines.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <random>
#include <vector>

#include "backends/cuda/device_memory.h"
#include "backends/cuda/kernels/read_through.h"
#include "backends/cuda/libraries.h"
#include "backends/cuda/runtime.h"
#include "base/error.h"
#include "base/system.h"

namespace reprise::cuda {
namespace {

constexpr int kTrials = 5;
constexpr int kProductsPerTrial = 8;  // so that launching does not count

// The first trial also warms up.
template <class Enqueue>
double bestSeconds(Stream& stream, const Enqueue& enqueue) {
  Event start(stream.device());
  Event end(stream.device());
  double best = std::numeric_limits<double>::infinity();
  for (int trial = 0; trial < kTrials; ++trial) {
    start.record(stream);
    enqueue();
    end.record(stream);
    best = std::min(best, end.secondsSince(start));
  }
  return best;
}

// Halves between -1 and 1. Zeros would draw less power, and so run at a higher clock than real weights.
DeviceBuffer randomHalves(Stream& stream, size_t count) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): any values will do
  std::vector<uint16_t> halves(std::min(count, size_t{1} << 20));
  for (uint16_t& half : halves) half = static_cast<uint16_t>(0x3800 | (random() & 0x83FF));
  DeviceBuffer buffer(stream.device(), count * sizeof(uint16_t));
  for (size_t first = 0; first < count; first += halves.size()) {
    stream.upload(buffer.as<uint16_t>() + first, halves.data(),
                  std::min(halves.size(), count - first) * sizeof(uint16_t));
  }
  return buffer;
}

// What we use of cublas_api.h, which is the same in CUDA 12 and 13.
class Cublas {
 public:
  explicit Cublas(Stream& stream) {
    useDevice(stream.device());
    const auto destroy = [](void* handle) { findIn<int(void*)>(Library::kCublas, "cublasDestroy_v2")(handle); };
    void* handle = nullptr;
    check(findIn<int(void**)>(Library::kCublas, "cublasCreate_v2")(&handle));
    handle_ = Resource(handle, {destroy});
    check(findIn<int(void*, void*)>(Library::kCublas, "cublasSetStream_v2")(handle, stream.handle()));
  }

  // cuBLAS reads by columns, so it sees each of our matrices transposed.
  void multiply(const MatrixProduct& product, const Memory& weights, const Memory& in, const Memory& out) const {
    const float one = 1;
    const float zero = 0;
    check(gemm_(handle_.get(), kTransposed, kAsStored, product.channels, product.rows, product.columns, &one,
                weights.data(), kHalf, product.columns, in.data(), kHalf, product.columns, &zero, out.data(), kHalf,
                product.channels, kFloatSums, kAnyAlgorithm));
  }

 private:
  static constexpr int kAsStored = 0;       // CUBLAS_OP_N
  static constexpr int kTransposed = 1;     // CUBLAS_OP_T
  static constexpr int kHalf = 2;           // CUDA_R_16F
  static constexpr int kFloatSums = 68;     // CUBLAS_COMPUTE_32F
  static constexpr int kAnyAlgorithm = -1;  // CUBLAS_GEMM_DEFAULT
  using Gemm = int(void*, int, int, int, int, int, const void*, const void*, int, int, const void*, int, int,
                   const void*, void*, int, int, int, int);

  static void check(int status) {
    if (status != 0) fail(ErrorKind::kInternal, "cuBLAS failed with status {}.", status);
  }

  Gemm* gemm_ = findIn<Gemm>(Library::kCublas, "cublasGemmEx");
  Resource handle_;
};

}  // namespace

double measureBandwidth(int device) {
  // Together they are far larger than any card's cache.
  constexpr int kPieces = 4;
  const uint64_t room = ownMemory(device).value_or(availableMemory()) / (2 * kPieces);
  const size_t bytes = std::min<uint64_t>(kPieceBytes, room) / kReadThroughBlockBytes * kReadThroughBlockBytes;
  if (bytes == 0) fail(ErrorKind::kCapacity, "GPU {} has no memory left to measure. Use --no-ceilings.", device);
  Stream stream(device);
  std::vector<DeviceBuffer> pieces;
  for (int piece = 0; piece < kPieces; ++piece) pieces.push_back(randomHalves(stream, bytes / sizeof(uint16_t)));
  const DeviceBuffer sink(device, sizeof(uint32_t));

  const double reading = bestSeconds(stream, [&] {
    for (const DeviceBuffer& piece : pieces) {
      stream.launch(readThroughKernel(), {static_cast<int>(bytes / kReadThroughBlockBytes)}, kReadThroughThreads,
                    ReadThroughArgs{piece.data(), sink.as<uint32_t>()});
    }
  });
  const double copying = bestSeconds(stream, [&] {
    for (int piece = 0; piece < kPieces; piece += 2) stream.copy(pieces[piece].data(), pieces[piece + 1].data(), bytes);
  });
  return static_cast<double>(kPieces * bytes) / std::min(reading, copying);
}

double measureCublas(int device, std::span<const MatrixProduct> products) {
  Stream stream(device);
  const Cublas cublas(stream);
  double seconds = 0;
  for (const MatrixProduct& product : products) {
    const DeviceBuffer weights = randomHalves(stream, static_cast<size_t>(product.channels) * product.columns);
    const DeviceBuffer in = randomHalves(stream, static_cast<size_t>(product.rows) * product.columns);
    const DeviceBuffer out(device, sizeof(uint16_t) * product.rows * product.channels);
    const double trial = bestSeconds(stream, [&] {
      for (int i = 0; i < kProductsPerTrial; ++i) cublas.multiply(product, weights, in, out);
    });
    seconds += trial / kProductsPerTrial * product.times;
  }
  return seconds;
}

}  // namespace reprise::cuda
