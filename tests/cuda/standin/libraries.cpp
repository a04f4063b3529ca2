#include "backends/cuda/libraries.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "backends/cuda/runtime.h"
#include "base/error.h"
#include "base/half.h"
#include "cuda/standin/machine.h"
#include "program/ranks.h"

// The calls of NCCL and cuBLAS that the back end makes.
namespace reprise::cuda {
namespace {

constexpr int kSuccess = 0;
constexpr int kInvalidUsage = 5;

struct Clique {
  explicit Clique(int count) : running(count), terms(count), counts(count), joined(count) {}

  Rendezvous running;
  std::vector<const void*> terms;
  std::vector<size_t> counts;
  std::vector<std::atomic<int>> joined;  // the gathers that each rank has enqueued outside captures
};

struct Communicator {
  std::shared_ptr<Clique> clique;
  int rank;
};

int commInitAll(void** communicators, int count, const int* /*devices*/) {
  // They are never freed, since one thread may abort a communicator while another calls it.
  static std::deque<Communicator> all;
  const auto clique = std::make_shared<Clique>(count);
  for (int rank = 0; rank < count; ++rank) communicators[rank] = &all.emplace_back(Communicator{clique, rank});
  return kSuccess;
}

void gather(const Communicator& self, const void* in, float* out, size_t count, bool captured) {
  Clique& clique = *self.clique;
  clique.terms[self.rank] = in;
  clique.counts[self.rank] = count;
  // NCCL hangs where only some ranks replay a graph, or their counts differ. Here the result is left unwritten.
  const bool allReplay = clique.running.meet(captured);
  const bool noneReplays = clique.running.meet(!captured);
  for (size_t rank = 0; rank < clique.terms.size(); ++rank) {
    if (!(allReplay || noneReplays) || clique.counts[rank] != count) break;
    std::memcpy(out + rank * count, clique.terms[rank], count * sizeof(float));
  }
  clique.running.meet();
}

int allGather(const void* in, void* out, size_t count, int /*type*/, void* communicator, void* stream) {
  const Communicator self = *static_cast<Communicator*>(communicator);
  const bool captured = isCapturing(stream);
  const auto work = [=] { gather(self, in, static_cast<float*>(out), count, captured); };
  const auto allJoined = [self, own = captured ? 0 : ++self.clique->joined[self.rank]] {
    return std::ranges::all_of(self.clique->joined, [&](const std::atomic<int>& other) { return other >= own; });
  };
  return standin::enqueue(stream, work, allJoined) ? kSuccess : kInvalidUsage;
}

int commDestroy(void* /*communicator*/) { return kSuccess; }

int commAbort(void* communicator) {
  static_cast<Communicator*>(communicator)->clique->running.abandon();
  return kSuccess;
}

const char* errorString(int /*status*/) { return "invalid usage"; }

struct Blas {
  void* stream = nullptr;
};

int blasCreate(void** handle) {
  *handle = new Blas;
  return kSuccess;
}

int blasDestroy(void* handle) {
  delete static_cast<Blas*>(handle);
  return kSuccess;
}

int blasSetStream(void* handle, void* stream) {
  static_cast<Blas*>(handle)->stream = stream;
  return kSuccess;
}

// It checks the leading dimensions as cuBLAS does, and computes only the last element, which reaches the end of all
// three matrices.
int gemmEx(void* handle, int transposeA, int transposeB, int m, int n, int k, const void* /*alpha*/, const void* a,
           int /*aType*/, int lda, const void* b, int /*bType*/, int ldb, const void* /*beta*/, void* c, int /*cType*/,
           int ldc, int /*computeType*/, int /*algorithm*/) {
  if (transposeA != 1 || transposeB != 0 || lda < k || ldb < k || ldc < m) return kInvalidUsage;
  const auto work = [=] {
    const uint16_t* left = static_cast<const uint16_t*>(a) + static_cast<size_t>(m - 1) * lda;
    const uint16_t* right = static_cast<const uint16_t*>(b) + static_cast<size_t>(n - 1) * ldb;
    float sum = 0;
    for (int i = 0; i < k; ++i) sum += halfToFloat(left[i]) * halfToFloat(right[i]);
    static_cast<uint16_t*>(c)[static_cast<size_t>(n - 1) * ldc + m - 1] = floatToHalf(sum);
  };
  return standin::enqueue(static_cast<Blas*>(handle)->stream, work) ? kSuccess : kInvalidUsage;
}

template <class Function>
void* erased(Function* function) {
  return reinterpret_cast<void*>(function);
}

}  // namespace

void* addressIn(Library /*library*/, const char* symbol) {
  static const std::map<std::string_view, void*> symbols = {
      {"ncclCommInitAll", erased(commInitAll)},      {"ncclAllGather", erased(allGather)},
      {"ncclCommDestroy", erased(commDestroy)},      {"ncclCommAbort", erased(commAbort)},
      {"ncclGetErrorString", erased(errorString)},   {"cublasCreate_v2", erased(blasCreate)},
      {"cublasDestroy_v2", erased(blasDestroy)},     {"cublasGemmEx", erased(gemmEx)},
      {"cublasSetStream_v2", erased(blasSetStream)},
  };
  if (!standin::machine().libraries) fail(ErrorKind::kUnsupported, "no library has {}.", symbol);
  return symbols.at(symbol);
}

}  // namespace reprise::cuda
