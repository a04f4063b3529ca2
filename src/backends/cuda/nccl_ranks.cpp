#include "backends/cuda/nccl_ranks.h"

#include <atomic>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/cuda/kernels/sum_ranks.h"
#include "backends/cuda/libraries.h"
#include "backends/cuda/runtime.h"
#include "base/error.h"
#include "base/numbers.h"

namespace reprise::cuda {
namespace {

// What we use of nccl.h, which has kept these since 2.4. So NCCL is not needed to build.
struct Nccl {
  static constexpr int kFloat32 = 7;

  template <class Function>
  static Function* find(const char* symbol) {
    return findIn<Function>(Library::kNccl, symbol);
  }

  using InitAll = int(void** communicators, int count, const int* devices);
  using AllGather = int(const void* in, void* out, size_t count, int type, void* communicator, void* stream);
  using End = int(void* communicator);
  using Describe = const char*(int status);
  InitAll* initAll = find<InitAll>("ncclCommInitAll");
  AllGather* allGather = find<AllGather>("ncclAllGather");
  End* destroy = find<End>("ncclCommDestroy");
  End* abort = find<End>("ncclCommAbort");
  Describe* describe = find<Describe>("ncclGetErrorString");

  void check(int status, std::string_view action) const {
    if (status == 0) return;
    fail(ErrorKind::kInternal, "NCCL could not {}: {}. NCCL_DEBUG=WARN says more.", action, describe(status));
  }
};

// NCCL's own reduction adds in an order that depends on an element's place in the message, and so on its batch mates.
// So it only gathers the terms here, and a kernel adds them in order of rank.
class NcclRank : public Rank {
 public:
  NcclRank(const Nccl& nccl, std::shared_ptr<Rendezvous> rendezvous, int index, int count, DeviceBuffer terms,
           void* communicator)
      : Rank(std::move(rendezvous), index),
        nccl_(nccl),
        count_(count),
        terms_(std::move(terms)),
        communicator_(communicator) {}
  ~NcclRank() override {
    if (void* communicator = communicator_) nccl_.destroy(communicator);
  }
  NcclRank(const NcclRank&) = delete;
  NcclRank& operator=(const NcclRank&) = delete;

  void sum(const float* in, float* out, size_t floats, void* stream) override {
    if (floats == 0) return;
    void* communicator = communicator_;
    if (communicator == nullptr || floats * count_ * sizeof(float) > terms_.size()) {
      fail(ErrorKind::kInternal, "rank {} cannot sum {} values.", index(), floats);
    }
    useDevice(index());
    nccl_.check(nccl_.allGather(in, terms_.data(), floats, Nccl::kFloat32, communicator, stream), "gather a sum");
    // A kernel's first launch loads it, which may wait for this device, and so for the gather, while it holds a lock
    // that another rank needs to join that gather. So none goes on until all have joined.
    if (!isCapturing(stream)) allAgree(true);
    const SumRanksArgs args = {terms_.as<float>(), count_, floats, out};
    const Grid grid = {static_cast<int>(ceilDiv<size_t>(floats, kSumRanksThreads * kSumRanksVector))};
    launchOn(stream, {sumRanksKernel().entry, grid, kSumRanksThreads, &args, sizeof args});
  }

  void abandon() override {
    Rank::abandon();
    if (void* communicator = communicator_.exchange(nullptr)) nccl_.abort(communicator);
  }

 private:
  Nccl nccl_;
  int count_;
  DeviceBuffer terms_;
  std::atomic<void*> communicator_;
};

}  // namespace

Ranks joinOverNccl(int count, size_t floats) {
  const Nccl nccl;
  std::vector<int> devices(count);
  std::iota(devices.begin(), devices.end(), 0);
  std::vector<DeviceBuffer> terms;
  for (const int device : devices) terms.emplace_back(device, count * floats * sizeof(float));
  std::vector<void*> communicators(count);
  nccl.check(nccl.initAll(communicators.data(), count, devices.data()), "connect the GPUs");

  const auto rendezvous = std::make_shared<Rendezvous>(count);
  Ranks ranks;
  for (const int rank : devices) {
    ranks.push_back(
        std::make_shared<NcclRank>(nccl, rendezvous, rank, count, std::move(terms[rank]), communicators[rank]));
  }
  return ranks;
}

}  // namespace reprise::cuda
