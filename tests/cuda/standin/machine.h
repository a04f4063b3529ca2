#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

// The machine that the stand-in for the CUDA runtime shows. Its streams run their work as late as CUDA may, when
// somebody waits for it, so that a missing wait gives wrong results.
namespace reprise::cuda::standin {

enum class CaptureFault { kNone, kAtBegin, kAtLaunch, kAtInstantiation };

struct Machine {
  int driver = 13000;  // the version of CUDA that it is for; 0 where there is none
  int devices = 2;
  int capability = 87;
  bool sharesHostMemory = false;
  size_t memoryBytes = size_t{256} << 20;  // of each device
  size_t largestAllocation = SIZE_MAX;
  bool libraries = true;  // NCCL and cuBLAS

  CaptureFault captureFault = CaptureFault::kNone;
  int faultyDevice = -1;  // the only one whose captures fail; -1 for all
  bool lacksKernels = false;
  bool dropsLastBlock = false;  // of each grid that has several
};

// Since the Machine was set.
struct Activity {
  int64_t launches = 0;  // of single kernels, outside captures
  int64_t kernelsRun = 0;
  int64_t captures = 0;  // begun
  int64_t graphLaunches = 0;
  int64_t streams = 0;
  int64_t allocations = 0;
  int64_t waits = 0;
  int64_t downloadedBytes = 0;
  int64_t launchesBehindLoneGathers = 0;  // which some rank has yet to join
};

// The default one is back when this ends.
class ScopedMachine {
 public:
  explicit ScopedMachine(const Machine& machine = {}) { set(machine); }
  ~ScopedMachine() { set({}); }
  ScopedMachine(const ScopedMachine&) = delete;
  ScopedMachine& operator=(const ScopedMachine&) = delete;

  static void set(const Machine& machine);
};

Machine machine();
Activity activity();
int liveGraphs();
size_t allocatedBytes(int device);

// For the stand-ins of libraries. False where a launch would have failed. `allJoined` says of a collective whether each
// rank has enqueued its part.
bool enqueue(void* stream, std::function<void()> work, std::function<bool()> allJoined = {});

}  // namespace reprise::cuda::standin
