#include "backends/cuda/cuda_backend.h"

#include <numeric>
#include <utility>

#include "backends/cuda/binder.h"
#include "backends/cuda/readback.h"
#include "base/error.h"

namespace reprise {
namespace cuda {
namespace {

// Raise it with any change to a kernel's bits or to the layout of state: stored state is keyed by it.
constexpr int kNumericsVersion = 2;

struct Device {
  CudaOptions options;
  DeviceInfo info;
};

// A Program in terms of device addresses and launches.
struct BoundProgram {
  struct Step {
    BoundOp enqueue;
    Rows rows;
  };
  struct Result {
    View rows;
    Rows kind;
    int width;
    float* host;
  };

  BoundProgram(const Device& device, const Program& program, const StepLimits& limits, Placer memory,
               const LoadProgress& progress = {})
      : placer(std::move(memory)), states(stateLayoutOf(program, limits)), inputs(program, limits, placer) {
    std::vector<int> phases(program.ops.size());
    std::iota(phases.begin(), phases.end(), 0);
    const Binder binder{.program = program,
                        .limits = limits,
                        .multiprocessors = device.info.multiprocessors,
                        .placer = placer,
                        .step = inputs,
                        .states = states,
                        .weights = packWeights(program, placer, device.options.pieceBytes, progress),
                        .plan = planArena(program, limits, phases)};
    for (const Op& op : program.ops) ops.push_back({bindOp(binder, op), program.rowsOf(op)});
    if (program.logits != kNoValue) logits = binder[program.logits];
    for (const auto& [value, kind] : program.exposed) {
      std::byte* host = placer.pinned(sizeof(float) * binder[value].stride * limits.rowsOf(kind));
      exposed.push_back({binder[value], kind, program[value].width, reinterpret_cast<float*>(host)});
    }
  }

  Placer placer;
  StateLayout states;
  StepBuffers inputs;
  std::vector<Step> ops;
  View logits;
  std::vector<Result> exposed;
};

class CudaExecutable : public Executable {
 public:
  CudaExecutable(const Device& device, const Program& program, const StepLimits& limits, const LoadProgress& progress)
      : stream_(device.options.device),
        bound_(device, program, limits,
               Placer(stream_, BoundProgram(device, program, limits, {}).placer.scratchBytes()), progress),
        readback_(stream_, program.vocabularySize(), limits.maxOutputs),
        runner_(stream_, program, limits, device.options.graphs,
                [this](const StepShape& shape) {
                  for (const BoundProgram::Step& op : bound_.ops) enqueue(op, shape);
                }),
        whole_(rankOf(program) == nullptr) {
    for (size_t pool = 0; pool < bound_.states.blockBytes.size(); ++pool) {
      const int blocks = limits.blocksOf(pool);
      pools_.emplace_back(stream_, bound_.states.blockBytes[pool], blocks, device.options.pieceBytes);
    }
    stream_.synchronize();
  }

  Logits step(const StepInputs& inputs, std::span<double> opSeconds) override {
    if (inputs.rows() == 0 || (whole_ && inputs.abandoned())) return readback_.logits();
    bound_.inputs.upload(stream_, inputs, pools_);
    if (opSeconds.empty()) {
      runner_.run(inputs);
    } else {
      runTimed(shapeOf(inputs), opSeconds);
    }
    readback_.enqueue(bound_.logits.data, bound_.logits.stride, inputs.rowsOf(Rows::kOutputs));
    for (const BoundProgram::Result& result : bound_.exposed) {
      stream_.download(result.host, result.rows.data, sizeof(float) * result.rows.stride * inputs.rowsOf(result.kind));
    }
    stream_.synchronize();
    return readback_.logits();
  }

  ValueRows exposed(ExposedId id) const override {
    const BoundProgram::Result& result = bound_.exposed[static_cast<size_t>(id)];
    return {result.host, result.width, result.rows.stride};
  }

  void copyState(int pool, int32_t from, int32_t to) override {
    const DevicePool& blocks = poolAt(pool);
    if (from != to) stream_.copy(blocks[to], blocks[from], blocks.blockBytes());
  }

  void readState(int pool, int32_t block, std::span<std::byte> bytes) override {
    stream_.download(bytes.data(), blockOf(pool, block, bytes.size()), bytes.size());
    stream_.synchronize();
  }

  void writeState(int pool, int32_t block, std::span<const std::byte> bytes) override {
    stream_.upload(blockOf(pool, block, bytes.size()), bytes.data(), bytes.size());
  }

  bool captureGraphs() override { return runner_.captureAll(); }
  TokenPicker* picker() override { return &readback_; }

 private:
  void enqueue(const BoundProgram::Step& op, const StepShape& shape) {
    if (rowsOf(shape, op.rows) > 0) op.enqueue(stream_, shape);
  }

  void runTimed(const StepShape& shape, std::span<double> opSeconds) {
    while (marks_.size() <= bound_.ops.size()) marks_.emplace_back(stream_.device());
    marks_.front().record(stream_);
    for (size_t op = 0; op < bound_.ops.size(); ++op) {
      enqueue(bound_.ops[op], shape);
      marks_[op + 1].record(stream_);
    }
    for (size_t op = 0; op < bound_.ops.size(); ++op) opSeconds[op] += marks_[op + 1].secondsSince(marks_[op]);
  }

  const DevicePool& poolAt(int pool) const {
    if (pool < 0 || pool >= std::ssize(pools_)) fail(ErrorKind::kInternal, "there is no pool {}.", pool);
    return pools_[pool];
  }

  std::byte* blockOf(int pool, int32_t block, size_t bytes) const {
    const DevicePool& blocks = poolAt(pool);
    if (bytes != blocks.blockBytes()) {
      fail(ErrorKind::kInternal, "{} bytes of state are not {}.", bytes, blocks.blockBytes());
    }
    return blocks[block];
  }

  Stream stream_;
  BoundProgram bound_;
  std::vector<DevicePool> pools_;
  Readback readback_;
  StepRunner runner_;
  bool whole_;                // a rank cannot stop on its own, since the others would wait for it
  std::vector<Event> marks_;  // between the ops of a timed step
};

class CudaBackend : public Backend {
 public:
  explicit CudaBackend(const CudaOptions& options) : device_{options, deviceInfo(options.device)} {}

  std::string description() const override {
    return fmt::format("CUDA, {}, sm_{}", device_.info.name, device_.info.capability);
  }

  std::string numerics() const override {
    return fmt::format("cuda {}, sm_{}, {}", kNumericsVersion, device_.info.capability, kernelCompiler());
  }

  std::optional<uint64_t> deviceMemory() const override { return ownMemory(device_.options.device); }
  bool commitsPools() const override { return true; }

  MemoryNeed measure(const Program& program, const StepLimits& limits) const override {
    const BoundProgram counted(device_, program, limits, {});
    const Placer& placer = counted.placer;
    const uint64_t readback = Readback::bytesFor(program.vocabularySize(), limits.maxOutputs);
    return {.weights = placer.weightBytes(),
            .work = placer.workBytes() + placer.scratchBytes() + readback + kPackingBytes,
            .perBlock = counted.states.blockBytes};
  }

  std::unique_ptr<Executable> bind(const Program& program, const StepLimits& limits,
                                   const LoadProgress& progress) const override {
    return std::make_unique<CudaExecutable>(device_, program, limits, progress);
  }

 private:
  Device device_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> makeCudaBackend(const CudaOptions& options) {
  return std::make_unique<cuda::CudaBackend>(options);
}

}  // namespace reprise
